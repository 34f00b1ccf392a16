"""Predict, before any drain, what clients would lose through a change of the server's flags."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Iterator

from .._base.errors import Failure, Refusal
from .._gate.records import GateSettings
from .._serving import options
from .._serving.options import Options, Room
from .._serving.service import Running
from . import baselines
from .node import Node

_REDUCTIONS = {
    Room.LENGTH: "a shorter context",
    Room.BATCH: "fewer requests at once",
    Room.CACHE: "a smaller KV cache",
    Room.REUSE: "no prefix cache",
}
_PARSERS = {
    "tool_parser": "tool calls would come back as text. Keep --tool-call-parser, and vLLM's --enable-auto-tool-choice",
    "reasoning_parser": "reasoning would come back as part of the answer. Keep --reasoning-parser",
}


@dataclass(frozen=True)
class Loss:
    """A feature that clients would lose."""

    name: str  # the name to list in bi100_accept, to accept this loss
    sentence: str


def losses(old: Options | None, new: Options, listed: Collection[str] | None) -> Iterator[Loss]:
    """Yield the model names and parsers that clients would lose.

    `listed` has the running server's models from /v1/models, or is None if it couldn't be asked.
    """
    old_names = old.names if old else listed or ()
    lost = [name for name in old_names if name not in new.names and (listed is None or name in listed)]
    if lost and new.names:
        yield Loss(
            "model_names",
            f"Clients that ask for the model {', '.join(lost)} would get status 404, since the new command serves "
            f"only {', '.join(new.names)}. Keep the name in --served-model-name, or an adapter in --lora-modules.",
        )
    old_parsers = old.parsers if old else {}
    for kind, parser in old_parsers.items():
        if kind not in new.parsers:
            yield Loss(kind, f"The new command drops the parser {parser}, so {_PARSERS[kind]}.")


def capacity_notes(old: Options | None, new: Options | None) -> Iterator[str]:
    """Yield a note on each capacity that the new flags may reduce: context, batch size, KV cache or prefix cache."""
    for room, less in _REDUCTIONS.items():
        if changes := [str(change) for change in options.less_room(room, old, new)]:
            yield f"Clients may get {less}, since {' and '.join(changes)}. The gate allows for that."


def check(node: Node, running: Running, healthy: bool) -> list[str]:
    """Refuse a new command with a loss that bi100_accept doesn't list. Return notes on accepted losses and capacity."""
    words = node.invocation.words if node.invocation else ()
    words = words or node.launch.server_command
    new = node.answer.read_options(words)
    if not new:
        return []
    old = baselines.of(node.releases.last_good).profile.options
    comparable: Options | None = new
    # The old options must come from the raw command line, so the new ones do too. The engine's parser omits a flag that
    # is at its default, which would show as a false difference.
    if not old and running.process:
        old = options.of_command(running.process.command())
        comparable = options.of_command(words)
    accepted = node.settings.read(GateSettings).accept
    lost = list(losses(old, new, _served_models(node) if healthy else None))
    if refused := [loss for loss in lost if loss.name not in accepted]:
        names = ",".join([*accepted, *(loss.name for loss in refused)])
        sentences = " ".join(loss.sentence for loss in refused)
        raise Refusal(f"{sentences} If that is meant, run once with -e bi100_accept={names}.")
    notes = [f"Accepted as {loss.name}: {loss.sentence}" for loss in lost]
    return [*notes, *capacity_notes(old, comparable)]


def _served_models(node: Node) -> list[str] | None:
    """Return the models of the server that runs, or None if it doesn't tell."""
    try:
        models = node.service.client.json("/v1/models")["data"]
        return [model["id"] for model in models]
    except (Failure, KeyError, TypeError):  # for example, the running server still requires the old API key
        return None
