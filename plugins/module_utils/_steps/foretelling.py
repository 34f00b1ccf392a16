"""What a change of the server's flags would take from its clients, as far as that shows before any drain."""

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

_LESS = {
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
    name: str  # by which bi100_accept takes it
    sentence: str


def losses(old: Options | None, new: Options, listed: Collection[str] | None) -> Iterator[Loss]:
    """Yield what clients would lose. `listed` has the models of the server that runs, if it could be asked."""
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


def smaller(old: Options | None, new: Options | None) -> Iterator[str]:
    """Yield a note on each kind of room of which the new flags may leave less."""
    for room, less in _LESS.items():
        if changes := [str(change) for change in options.less_room(room, old, new)]:
            yield f"Clients may get {less}, since {' and '.join(changes)}. The gate allows for that."


def check(node: Node, running: Running, healthy: bool) -> list[str]:
    """Refuse a command that loses what isn't accepted, and return the plan's notes on the rest."""
    words = node.invocation.words if node.invocation else ()
    words = words or node.launch.server_command
    new = node.answer.read_options(words)
    if not new:
        return []
    old = baselines.of(node.releases.last_good).profile.options
    comparable: Options | None = new
    if not old and running.process:  # the engine leaves out a flag that is at its default, and the words don't
        old = options.of_command(running.process.command())
        comparable = options.of_command(words)
    accepted = node.settings.read(GateSettings).accept
    lost = list(losses(old, new, _listed(node) if healthy else None))
    if refused := [loss for loss in lost if loss.name not in accepted]:
        names = ",".join([*accepted, *(loss.name for loss in refused)])
        sentences = " ".join(loss.sentence for loss in refused)
        raise Refusal(f"{sentences} If that is meant, run once with -e bi100_accept={names}.")
    notes = [f"Accepted as {loss.name}: {loss.sentence}" for loss in lost]
    return [*notes, *smaller(old, comparable)]


def _listed(node: Node) -> list[str] | None:
    """Return the models of the server that runs, or None if it doesn't tell."""
    try:
        models = node.service.client.json("/v1/models")["data"]
        return [model["id"] for model in models]
    except (Failure, KeyError, TypeError):  # such as one that wants the key that the rollout replaces
        return None
