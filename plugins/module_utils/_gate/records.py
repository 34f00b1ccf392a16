"""What the gate's checks are given, and what they give back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Union

from .answers import Answer
from .evidence import Prefill


@dataclass(frozen=True)
class GateSettings:
    expect_path: str
    request_timeout: float
    compile_timeout: float
    logprob_tolerance: float
    first_token_ratio: float


@dataclass(frozen=True)
class SmokeRecord:
    model: str = ""
    first_token_s: float = 0
    prompt_tokens: int = 0
    basis: str = ""  # another model or prompt starts a new record
    answer: Answer = field(default_factory=list)


@dataclass(frozen=True)
class Observed:
    smoke: SmokeRecord = field(default_factory=SmokeRecord)
    prefill: Prefill = field(default_factory=Prefill)
    twice: tuple[Answer, Answer] | None = None  # to one prompt, fresh and then cached
    dispatches: bool = False  # so the workers must leave evidence


@dataclass(frozen=True)
class Passed:
    reason: str = ""


@dataclass(frozen=True)
class Failed:
    reason: str


@dataclass(frozen=True)
class Inconclusive:
    reason: str


Outcome = Union[Passed, Failed, Inconclusive]
