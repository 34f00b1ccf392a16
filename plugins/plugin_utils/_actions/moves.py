"""The nodes that are about to leave or join a balancer, so that one reload of nginx can move them all.

Ansible ends a task for a whole wave before it begins the next. So each node announces its move in the step before it,
and the first whose turn comes takes the others along, however few forks there are. Each still has its own turn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace

from ...module_utils._balancers.base import Companion, States
from ...module_utils._balancers.instances import Instance
from ...module_utils._base.store import Store, fingerprint
from .._inputs import ansible_internals
from .._rollout.ledger import Ledger
from .action import NodeAction, Result, instances_of
from .balancing import BalancerAction, own_settings, prefix_of


@dataclass(frozen=True)
class AnnouncedMove:
    node: str
    instance: Instance
    process: tuple[str, str]  # the host, and the command that reloads it there
    companion: Companion
    before: States | None = None  # once another node has taken it along


def announce(action: NodeAction, stored: States | None = None) -> None:
    """Note that the node's next step is its drain, or with `stored` its return to those states."""
    instances = instances_of(action.settings)
    given = action.settings.for_node()
    moves = {}
    for instance in instances:
        if not instance.kind.moves_waves:
            continue
        settings = own_settings(action, instance)
        key = f"{action.host} {instance}"
        companion = Companion(key, settings, prefix_of(instance, instances), stored, action.record.should_be_up)
        moves[str(instance)] = AnnouncedMove(action.host, instance, (instance.host, given["nginx_command"]), companion)
    action.ledger.keep(action.host, "moves", moves)


def _note(ledger: Ledger, move: AnnouncedMove, replacement: AnnouncedMove | None) -> None:
    """Replace a node's announced move in the ledger. None says that it has been made."""
    ledger.keep(move.node, "moves", {**ledger.kept(move.node, "moves"), str(move.instance): replacement})


def _own(action: BalancerAction) -> AnnouncedMove | None:
    """Return the move that the action's host has announced for its balancer, if that is still to be made."""
    move: AnnouncedMove | None = action.ledger.kept(action.host, "moves").get(str(action.instance))
    return move


def _alike(action: BalancerAction, own: AnnouncedMove) -> Iterator[AnnouncedMove]:
    """Yield the others' moves that go the same way in the same process, and are still to be made."""
    # Under any other strategy, a node might be back before our call has arrived.
    in_step = "linear" in ansible_internals.play_strategy(action)
    nodes = action.variables["ansible_play_batch"] if in_step else [action.host]
    for node in nodes:
        for move in action.ledger.kept(str(node), "moves").values():
            if not move or move == own or move.before is not None:
                continue
            same_way = (move.companion.stored is None) == (own.companion.stored is None)
            if same_way and move.process == own.process:
                yield move


def drain(action: BalancerAction, call: Callable[..., Result]) -> Result:
    """Drain the node. The nodes wait side by side, and whichever call arrives first marks them all."""
    own = _own(action)
    if not own or own.companion.stored is not None:
        return call()
    try:
        return call(companions=[asdict(move.companion) for move in _alike(action, own)])
    finally:
        _note(action.ledger, own, None)


def restore(action: BalancerAction, call: Callable[..., Result]) -> Result:
    """Return the node. One call goes first, so that the others don't take its work for a rewritten file."""
    own = _own(action)
    if not own or own.companion.stored is None:
        return call()
    with Store(action.ledger.folder / f"turn-{fingerprint(action.instance.host)}").locked():
        own = _own(action) or own
        _note(action.ledger, own, None)
        if own.before is None:
            others = {move.companion.key: move for move in _alike(action, own)}
            result = call(companions=[asdict(move.companion) for move in others.values()])
            for key, before in result.get("carried", {}).items():
                _note(action.ledger, others[key], replace(others[key], before=before))
            return result
    return call(before=own.before)
