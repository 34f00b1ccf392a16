"""What the gate's checks are given, and what they give back."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Mapping, Sequence, Union

from .._base.errors import Refusal
from .._base.settings import fill
from .._base.store import fingerprint
from .._base.text import first_few
from .._base.vocabulary import ErrorCode, Gap
from . import answers
from .answers import Answer
from .evidence import Prefill
from .profile import Profile
from .replies import Completion
from .site import SitePrompt
from .weights import Weights

FORMAT = 1
_DIFFERENCES_SHOWN = 4


@dataclass(frozen=True)
class GateSettings:
    """The gate's settings. Each field is the inventory's variable of that name, without the prefix `bi100_`."""

    expect_path: str
    request_timeout: float
    compile_timeout: float
    logprob_tolerance: float
    first_token_ratio: float
    token_time_ratio: float
    decode_limit: int
    accept_answers: bool
    gate_prompts: Sequence[Any]
    allow_open: bool = False
    accept: Sequence[str] = ()
    same_answers: bool = False


@dataclass(frozen=True)
class Recorded:
    """A server's reply to one request of the survey, in the form in which it is stored and compared."""

    name: str
    asked: str = ""  # a fingerprint of the request, which another release of the collection may have changed
    status: int = 200
    error: str = ""
    got: Completion = field(default_factory=Completion)
    unmet: str | None = None  # how the expected effect is missing. "" if it is there, and None if that is unknown
    miscount: str | None = None  # what is wrong with its `usage`. "" if nothing, and None if that is unknown
    noise: tuple[str, ...] = ()  # the keys of the differences between two replies of this same server
    required: str = ""  # the check that fails if this reply is wrong, even with no old reply to compare
    exact: bool = False  # its text doesn't depend on any kernel, as with /tokenize, so it must not change at all
    steered: bool = False  # the request has a `logit_bias`
    dated: bool = False  # the chat template puts today's date into its prompt, so its answer isn't compared

    @property
    def row(self) -> str:
        """The name of its row in the survey, which lacks the prefix `chat.` and the suffix `.stream`."""
        return re.sub(r"^chat\.|\.stream$", "", self.name)

    @property
    def fault(self) -> str:
        """A key for the way in which this reply is wrong, by which the same fault is recognized in another release."""
        return f"{self.name} status {self.status}" if self.error else f"{self.name} effect"

    @classmethod
    def load(cls, name: str, stored: Mapping[str, Any]) -> Recorded:
        got = stored.get("got", {})
        completion = Completion(
            got.get("text", ""),
            answers.load(got.get("tokens", ())),
            got.get("finish", ""),
            tuple(got["usage"]) if "usage" in got else None,
            reasoning=got.get("reasoning", ""),
            calls=tuple(map(tuple, got.get("calls", ()))),
            texts=tuple(got.get("texts", ())),
            fields=frozenset(got.get("fields", "").split()),
            numbers=tuple(map(tuple, got.get("numbers", ()))),
        )
        return fill(cls, {**stored, "name": name, "got": completion, "noise": tuple(stored.get("noise", ()))})

    def dump(self) -> dict[str, Any]:
        got = {**vars(self.got), "tokens": answers.dump(self.got.tokens), "fields": " ".join(sorted(self.got.fields))}
        stored = {**vars(self), "name": "", "got": {key: value for key, value in got.items() if value}}
        # An error's text isn't compared, and that of a dying engine may quote another client's request.
        if self.error:
            stored["error"] = f"Status {self.status}."
        usual = vars(Recorded(name=""))
        return {key: value for key, value in stored.items() if value != usual[key]}


@dataclass(frozen=True)
class Baseline:
    """The record of what a release did at its gate. The next release is compared with it."""

    source: str = ""  # in words, such as "the last good record"
    model: str = ""  # a fingerprint of its files and quantization
    weights: Weights = field(default_factory=Weights)
    precision: str = ""
    answers: Mapping[str, Answer] = field(default_factory=dict)  # by the name of a fixed prompt
    first_token_s: Mapping[int, float] = field(default_factory=dict)  # by the prompt's length
    token_s: Mapping[str, float] = field(default_factory=dict)  # seconds per token, by the name of a fixed prompt
    failed: tuple[str, ...] = ()  # the names of the checks that have `faults`
    wants_key: bool | None = None  # whether it demanded an API key. None if it was never asked
    profile: Profile = field(default_factory=Profile)
    decodes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the tokens, for bi100_same_answers
    faults: tuple[str, ...] = ()  # the keys of its failures that are wrong on any server. They excuse the same again
    rows: Mapping[str, Recorded] = field(default_factory=dict)
    surveyed: bool = False  # this release itself was sent the whole survey, even if it died on the way
    fatal: tuple[str, ...] = ()  # the keys of requests that killed or hung it, or a release before it
    unreached: tuple[str, ...] = ()  # the keys of requests that may kill, and that its death left untried

    @property
    def has_answered(self) -> bool:
        """Whether the record has any answers, be they texts, embeddings or scores."""
        return bool(self.answers or any(record.got.numbers for record in self.rows.values()))

    @classmethod
    def load(cls, stored: Mapping[str, Any] | None, source: str) -> Baseline:
        if not stored:
            return cls()
        if stored["format"] != FORMAT:
            raise Refusal(f"The answers of {source} have format {stored['format']}. Upgrade the collection.")
        return cls(
            source,
            stored["model"],
            Weights(**stored["weights"]),
            stored["precision"],
            {name: answers.load(answer) for name, answer in stored["answers"].items()},
            {int(size): seconds for size, seconds in stored["first_token_s"].items()},
            stored["token_s"],
            tuple(stored["failed"]),
            stored.get("wants_key"),
            profile=Profile.load(stored.get("profile", {})),
            decodes=stored.get("decodes", {}),
            faults=tuple(stored.get("faults", ())),
            rows={name: Recorded.load(name, record) for name, record in stored.get("rows", {}).items()},
            surveyed=stored.get("surveyed", False),
            fatal=tuple(stored.get("fatal", ())),
            unreached=tuple(stored.get("unreached", ())),
        )

    def dump(self) -> dict[str, Any]:
        optional = {
            "profile": self.profile.dump(),
            "decodes": dict(self.decodes),
            "faults": list(self.faults),
            "rows": {name: record.dump() for name, record in self.rows.items()},
            "surveyed": self.surveyed,
            "fatal": list(self.fatal),
            "unreached": list(self.unreached),
        }
        return {
            "format": FORMAT,
            "model": self.model,
            "weights": asdict(self.weights),
            "precision": self.precision,
            "answers": {name: answers.dump(answer) for name, answer in self.answers.items()},
            "first_token_s": {str(size): seconds for size, seconds in self.first_token_s.items()},
            "token_s": dict(self.token_s),
            "failed": list(self.failed),
            **({} if self.wants_key is None else {"wants_key": self.wants_key}),
            **{key: value for key, value in optional.items() if value},
        }


@dataclass(frozen=True)
class Reply:
    """One request, and how it ended. Before it is sent, it has only the request's fields, and is called a question."""

    topic: str  # the check that it was sent for, which fails if the request does
    about: str  # a description of the prompt, for messages
    request: Mapping[str, Any] = field(default_factory=dict)  # the JSON body
    got: Completion = field(default_factory=Completion)
    error: str = ""
    status: int = 200
    seconds: float = 0
    starved: float = 0  # the share of that time in which the server waited for a CPU
    fixed: bool = False  # every release gets this same prompt, so the baseline stores the answer under `about`
    against: Completion | None = None  # an earlier answer that this one should agree with
    route: str = ""  # empty for the one that the request's `prompt` or `messages` calls for
    row: str = ""  # its name in the survey
    raw: str = ""  # a body that is sent as it is, in place of `request`
    hangs_up: bool = False  # the client closes the connection at the first token

    @property
    def key(self) -> str:
        """The name that identifies this request on any server."""
        return self.row or f"{self.topic}: {self.about}"

    @property
    def timed(self) -> bool:
        """Whether its time measures an uncached prefill: it asks for one token, and repeats no earlier prompt."""
        topics = ("completions", "cached", "first_token")
        return self.topic in topics and self.request["max_tokens"] == 1 and not self.against


def is_refusal(status: int) -> bool:
    """Return whether the status is a 4xx, by which the server rejects the request."""
    return 400 <= status < 500


def is_servers_error(reply: Reply | Recorded) -> bool:
    """Return whether the request failed, and not because the server refused it."""
    return bool(reply.error) and not is_refusal(reply.status)


def fastest_uncached(replies: Sequence[Reply]) -> dict[int, Reply]:
    """Return the fastest reply to a new prompt, by the prompt's length."""
    best: dict[int, Reply] = {}
    for reply in replies:
        if not reply.timed or reply.topic == "completions" or reply.error:
            continue
        size = len(reply.request["prompt"])
        if size not in best or reply.seconds < best[size].seconds:
            best[size] = reply
    return best


@dataclass(frozen=True)
class Observed:
    """All that was seen of a server during one round of requests. The checks judge this."""

    replies: tuple[Reply, ...] = ()
    unasked: Mapping[str, str] = field(default_factory=dict)  # by topic, why it got no request
    died: str = ""  # how the server stopped answering
    served: str = ""  # the model's name
    model: str = ""  # a fingerprint of the model's files and quantization
    precision: str = ""
    shared: bool = False  # other clients sent requests meanwhile
    prefill: Prefill = field(default_factory=Prefill)
    dispatches: bool = False  # it runs prefill_dispatch, so its workers must record which kernels they call
    probed: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by kernel, the fingerprints that passed
    site_prompts: tuple[SitePrompt, ...] = ()
    peers: tuple[Baseline, ...] = ()  # the last good records of the run's other nodes
    canaries: tuple[Baseline, ...] = ()  # the records that the canaries gave at their gate in this run
    wants_key: bool = False  # it rejected a request without an API key
    key_is_set: bool = False  # in the inventory, or for this server
    wanted_key: bool = False  # the server that it replaces demanded a key
    profile: Profile = field(default_factory=Profile)
    generates: bool = True  # False if it only embeds, scores or classifies
    rows: Mapping[str, Recorded] = field(default_factory=dict)
    surveyed: bool = False  # it was meant to get the whole survey
    fatal: tuple[str, ...] = ()  # the keys of the requests that were open when it died
    unreached: tuple[str, ...] = ()  # the keys of the requests that may kill, and were still to come when it died
    withheld: tuple[str, ...] = ()  # the keys of the requests that weren't sent, since they might kill it
    gaps: Mapping[str, Gap] = field(default_factory=dict)  # for each topic in `unasked`, whether that is usual

    def on(self, topic: str) -> list[Reply]:
        return [reply for reply in self.replies if reply.topic == topic]

    def not_asked(self, topic: str, otherwise: str, gap: Gap = Gap.UNUSUAL) -> Inconclusive:
        """Return the outcome of a check that got no requests. `otherwise` and `gap` are used if no reason was noted."""
        if topic not in self.unasked:
            return Inconclusive(f"Not asked: {otherwise}.", gap)
        return Inconclusive(f"Not asked: {self.unasked[topic]}.", self.gaps.get(topic, Gap.UNUSUAL))

    def fixed_replies(self) -> dict[str, Reply]:
        """Return the successful replies to the fixed prompts, which every release gets, by the prompt's name."""
        return {reply.about: reply for reply in self.replies if reply.fixed and not reply.error}

    def timed(self) -> dict[int, Reply]:
        return fastest_uncached(self.replies)


@dataclass(frozen=True)
class SmokeRecord:
    """What the report shows of a gate or smoke test. Stored records of format 1 have only this, and no baseline."""

    model: str = ""
    prompt_tokens: int = 0
    first_token_s: float = 0
    basis: str = ""  # a fingerprint of the model, its precision and the prompt
    answer: Answer = ()

    @classmethod
    def of(cls, observed: Observed) -> SmokeRecord:
        timed = [*observed.timed().values(), *(reply for reply in observed.replies if reply.timed and not reply.error)]
        record = cls(observed.served, 0, round(timed[0].seconds, 4)) if timed else cls()
        for name, reply in list(observed.fixed_replies().items())[:1]:
            basis = fingerprint([observed.model, observed.precision, name])
            size = next(iter(observed.timed()), 0)
            record = replace(record, prompt_tokens=size, basis=basis, answer=reply.got.answer[:4])
        return record

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> SmokeRecord:
        return fill(cls, {**stored, "answer": answers.load(stored.get("answer", ()))})

    def dump(self) -> dict[str, Any]:
        return {key: value for key, value in {**vars(self), "answer": answers.dump(self.answer)}.items() if value}


@dataclass(frozen=True)
class Passed:
    """The outcome of a check that passed."""

    reason: str


@dataclass(frozen=True)
class Difference:
    """One thing that a check objects to."""

    name: str  # what `bi100_accept` takes. Empty for the check's own name
    words: str  # the sentence that describes it
    key: str = ""  # the same only for the same failure of the same request
    of_answer: bool = False  # it is a change in the model's answer, which `bi100_accept_answers` accepts
    is_error: bool = False  # the request failed


@dataclass(frozen=True)
class Failed:
    """The outcome of a check that failed."""

    reason: str
    code: ErrorCode = ErrorCode.FAILED
    differences: tuple[Difference, ...] = ()
    preamble: str = ""  # the start of `reason`, before the differences


def failed(differences: Sequence[Difference], preamble: str = "") -> Failed:
    """Return a failure whose reason describes the first few differences, one for each name."""
    first_of_each = {difference.name: difference.words for difference in reversed(differences)}
    words = [first_of_each[name] for name in dict.fromkeys(difference.name for difference in differences)]
    told = first_few(words, _DIFFERENCES_SHOWN, separator=" ", conjunction=" And ", more="more.")
    code = ErrorCode.OTHER_ANSWERS if all(difference.of_answer for difference in differences) else ErrorCode.FAILED
    return Failed(preamble + told, code, tuple(differences), preamble)


@dataclass(frozen=True)
class Inconclusive:
    """The outcome of a check that couldn't be judged. It doesn't block, and is reported as `not_judged`."""

    reason: str
    gap: Gap = Gap.UNUSUAL


Outcome = Union[Passed, Failed, Inconclusive]
