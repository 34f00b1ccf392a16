"""What the gate's checks are given, and what they give back."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Mapping, Sequence, Union

from .._base.errors import Refusal
from .._base.settings import fill
from .._base.store import fingerprint
from .._base.vocabulary import ErrorCode
from . import answers
from .answers import Answer
from .evidence import Prefill
from .profile import Profile
from .replies import Completion
from .site import SitePrompt
from .weights import Weights

FORMAT = 1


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
        )

    def dump(self) -> dict[str, Any]:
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
            **({"profile": self.profile.dump()} if self.profile.dump() else {}),
            **({"decodes": dict(self.decodes)} if self.decodes else {}),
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

    @property
    def timed(self) -> bool:
        """Whether its time is that of a prefill which no cache has helped."""
        topics = ("completions", "cached", "first_token")
        return self.topic in topics and self.request["max_tokens"] == 1 and not self.against


def fresh(replies: Sequence[Reply]) -> dict[int, Reply]:
    """The fastest new prompt of each length."""
    best: dict[int, Reply] = {}
    for reply in (each for each in replies if each.timed and each.topic != "completions" and not each.error):
        size = len(reply.request["prompt"])
        best[size] = min(best.get(size, reply), reply, key=lambda each: each.seconds)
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

    def on(self, topic: str) -> list[Reply]:
        return [reply for reply in self.replies if reply.topic == topic]

    def fixed(self) -> dict[str, Reply]:
        return {reply.about: reply for reply in self.replies if reply.fixed and not reply.error}

    def timed(self) -> dict[int, Reply]:
        return fresh(self.replies)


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
        timed = [*observed.timed().values(), *(each for each in observed.replies if each.timed and not each.error)]
        record = cls(observed.served, 0, round(timed[0].seconds, 4)) if timed else cls()
        for name, reply in list(observed.fixed().items())[:1]:
            basis, size = fingerprint([observed.model, observed.precision, name]), next(iter(observed.timed()), 0)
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
class Failed:
    reason: str
    code: ErrorCode = ErrorCode.FAILED


@dataclass(frozen=True)
class Inconclusive:
    reason: str


Outcome = Union[Passed, Failed, Inconclusive]
