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
_TOLD = 4


@dataclass(frozen=True)
class GateSettings:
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
    """What a server made of one request of the survey."""

    name: str
    asked: str = ""  # a fingerprint of the row, since another release of the collection may ask otherwise
    status: int = 200
    error: str = ""
    got: Completion = field(default_factory=Completion)
    unmet: str | None = None  # what it fails to show: empty for nothing, and None where that can't be told
    miscount: str | None = None  # the same for its usage
    noise: tuple[str, ...] = ()  # the keys of the differences between two askings
    required: str = ""  # the check that a flaw fails even without history
    exact: bool = False  # no kernel has a part in its text
    steered: bool = False  # the request biases the model
    dated: bool = False  # its prompt has today's date

    @property
    def row(self) -> str:
        """Return the name that a row has on both routes, whole and streamed."""
        return re.sub(r"^chat\.|\.stream$", "", self.name)

    @property
    def fault(self) -> str:
        """Return the key of its flaw."""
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
        if self.error:  # its words aren't compared, and those of a dying engine may quote another client's request
            stored["error"] = f"Status {self.status}."
        usual = vars(Recorded(""))
        return {key: value for key, value in stored.items() if value != usual[key]}


@dataclass(frozen=True)
class Baseline:
    """What a release showed at its gate, for the next one to be held against."""

    source: str = ""  # in words, such as "the last good record"
    model: str = ""  # a fingerprint of its files and quantization
    weights: Weights = field(default_factory=Weights)
    precision: str = ""
    answers: Mapping[str, Answer] = field(default_factory=dict)  # by the name of a fixed prompt
    first_token_s: Mapping[int, float] = field(default_factory=dict)  # by the prompt's length
    token_s: Mapping[str, float] = field(default_factory=dict)  # by the name of a fixed prompt
    failed: tuple[str, ...] = ()  # checks
    wants_key: bool | None = None  # unknown of a release that was never asked
    profile: Profile = field(default_factory=Profile)
    decodes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the tokens, for bi100_same_answers
    faults: tuple[str, ...] = ()  # how each request failed a check that needs no history
    rows: Mapping[str, Recorded] = field(default_factory=dict)
    surveyed: bool = False  # this very release got the whole survey, or died of it
    fatal: tuple[str, ...] = ()  # the keys of requests that killed or hung it, or a release before it
    unreached: tuple[str, ...] = ()  # those that may kill, and that its death left untried

    @property
    def has_answered(self) -> bool:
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
    """One request, and how it ended."""

    topic: str  # the check that it was sent for, which fails if the request does
    about: str  # the prompt, in words
    request: Mapping[str, Any] = field(default_factory=dict)  # the JSON body
    got: Completion = field(default_factory=Completion)
    error: str = ""
    status: int = 200
    seconds: float = 0
    starved: float = 0  # the share of that time in which the server waited for a CPU
    fixed: bool = False  # every release is asked it, so the baseline keeps it under `about`
    against: Completion | None = None  # what it should agree with
    route: str = ""  # empty for the one that the request's `prompt` or `messages` calls for
    row: str = ""  # its name in the survey
    raw: str = ""  # sent in place of the request
    hangs_up: bool = False  # at the first token

    @property
    def key(self) -> str:
        """Return what tells this request from all others, on any server."""
        return self.row or f"{self.topic}: {self.about}"

    @property
    def timed(self) -> bool:
        """Whether its time is that of a prefill which no cache has helped."""
        topics = ("completions", "cached", "first_token")
        return self.topic in topics and self.request["max_tokens"] == 1 and not self.against


def is_refusal(status: int) -> bool:
    """Return whether the server blames the request."""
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
    replies: tuple[Reply, ...] = ()
    unasked: Mapping[str, str] = field(default_factory=dict)  # why not, by topic
    died: str = ""  # how the server stopped answering
    served: str = ""  # the model's name
    model: str = ""
    precision: str = ""
    shared: bool = False  # others sent requests meanwhile
    prefill: Prefill = field(default_factory=Prefill)
    dispatches: bool = False  # so the workers must leave evidence
    probed: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by kernel, the fingerprints that passed
    site_prompts: tuple[SitePrompt, ...] = ()
    peers: tuple[Baseline, ...] = ()
    canaries: tuple[Baseline, ...] = ()
    wants_key: bool = False  # it turned away a request without one
    key_is_set: bool = False  # in the inventory, or for this server
    wanted_key: bool = False  # the server before it did
    profile: Profile = field(default_factory=Profile)
    generates: bool = True  # or it only embeds, scores or classifies
    rows: Mapping[str, Recorded] = field(default_factory=dict)
    surveyed: bool = False  # it was to get the whole survey
    fatal: tuple[str, ...] = ()  # the keys of the requests that were open when it died
    unreached: tuple[str, ...] = ()  # of those that may kill, and were still to come
    withheld: tuple[str, ...] = ()  # and of those that it was spared, because of an earlier server's death
    gaps: Mapping[str, Gap] = field(default_factory=dict)  # what it means, for topics that are `unasked`

    def on(self, topic: str) -> list[Reply]:
        return [reply for reply in self.replies if reply.topic == topic]

    def not_asked(self, topic: str, otherwise: str, gap: Gap = Gap.UNUSUAL) -> Inconclusive:
        """Return the outcome of a check without requests. `otherwise` and `gap` hold where no reason was noted."""
        if topic not in self.unasked:
            return Inconclusive(f"Not asked: {otherwise}.", gap)
        return Inconclusive(f"Not asked: {self.unasked[topic]}.", self.gaps.get(topic, Gap.UNUSUAL))

    def fixed(self) -> dict[str, Reply]:
        return {reply.about: reply for reply in self.replies if reply.fixed and not reply.error}

    def timed(self) -> dict[int, Reply]:
        return fastest_uncached(self.replies)


@dataclass(frozen=True)
class SmokeRecord:
    """What the report shows of a smoke. Records of format 1 had no more than this."""

    model: str = ""
    prompt_tokens: int = 0
    first_token_s: float = 0
    basis: str = ""  # records with the same one have the same model and prompt
    answer: Answer = ()

    @classmethod
    def of(cls, observed: Observed) -> SmokeRecord:
        timed = [*observed.timed().values(), *(reply for reply in observed.replies if reply.timed and not reply.error)]
        record = cls(observed.served, 0, round(timed[0].seconds, 4)) if timed else cls()
        for name, reply in list(observed.fixed().items())[:1]:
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
    reason: str


@dataclass(frozen=True)
class Difference:
    """One thing that a check objects to."""

    name: str  # what `bi100_accept` takes. Empty for the check's own name
    words: str
    key: str = ""  # the same only for the same failure of the same request
    of_answer: bool = False  # the model's answer is another, which `bi100_accept_answers` accepts
    is_error: bool = False  # the request failed


@dataclass(frozen=True)
class Failed:
    reason: str
    code: ErrorCode = ErrorCode.FAILED
    differences: tuple[Difference, ...] = ()
    preamble: str = ""  # of the reason


def failed(differences: Sequence[Difference], preamble: str = "") -> Failed:
    """Return the failure that tells the first few differences."""
    first_of_each = {difference.name: difference.words for difference in reversed(differences)}
    words = [first_of_each[name] for name in dict.fromkeys(difference.name for difference in differences)]
    told = first_few(words, _TOLD, separator=" ", conjunction=" And ", more="more.")
    code = ErrorCode.OTHER_ANSWERS if all(difference.of_answer for difference in differences) else ErrorCode.FAILED
    return Failed(preamble + told, code, tuple(differences), preamble)


@dataclass(frozen=True)
class Inconclusive:
    reason: str
    gap: Gap = Gap.UNUSUAL


Outcome = Union[Passed, Failed, Inconclusive]
