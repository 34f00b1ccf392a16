"""Other servers' answers, for this one's gate to compare with."""

from __future__ import annotations

import json
import os
from typing import IO, Any, Mapping

from .._base.errors import Refusal
from .._base.store import Store
from .._gate.records import Baseline

VARIABLE = "BI100_ANSWERS"
MAX_BYTES = 8 << 20
_KINDS = ("peers", "canaries")
_SETTINGS = ("accept", "same_answers")


def read(stream: IO[bytes], source: str) -> dict[str, Any]:
    """Read other servers' answers from a stream, and return them as {"peers": {name: answers}, "canaries": {...}}.

    The stream holds either that form or the plain output of `bi100 answers`, which counts as one peer's. `source` names
    the stream in errors.
    """
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Refusal(f"{source} is over {MAX_BYTES >> 20} MiB, which is the most.")
    try:
        given = json.loads(data)
        if given.keys() == {"reason"}:
            raise Refusal(f"{source} holds no answers: {given['reason']}")
        fleet = given if given.keys() <= set(_KINDS) else {"peers": {"given": given}}
        for kind in fleet.values():
            for name, baseline in kind.items():
                Baseline.load(baseline, name)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Refusal(f"{source} is not what `bi100 answers` prints ({type(error).__name__}: {error}).") from None
    return {kind: fleet.get(kind, {}) for kind in _KINDS}


def hand_over(store: Store, stream: IO[bytes]) -> None:
    """Store the baselines that the gate is to compare with.

    Once some are stored, later ones are ignored. So a caller may repeat `bi100 expect` while it waits for the gate.
    """
    fleet = read(stream, "Standard input")
    with store.locked():
        if any(fleet.values()) and not store.load("expected"):
            store.save("expected", fleet)


def settings_of_the_rollout(fleet: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings `accept` and `same_answers`, which a rollout sends inside the old server's answers."""
    peers = fleet.get("peers", {}).values()
    return {name: answers[name] for answers in peers for name in _SETTINGS if answers.get(name)}


def read_answers_file() -> dict[str, Any]:
    """Return the answers in the file that BI100_ANSWERS names, if any. They are used if `bi100 expect` gave none."""
    path = os.environ.get(VARIABLE)
    if not path:
        return {}
    try:
        with open(path, "rb") as stream:
            return read(stream, f"{path}, which {VARIABLE} names,")
    except OSError as error:
        raise Refusal(f"{VARIABLE} names {path}, which can't be read: {error.strerror}.") from None
