"""The nodes that are about to leave or join a balancer, so that one reload of nginx can move them all.

Ansible finishes a task for the whole wave before it begins the next. So each node announces its move in the ledger one
step ahead. The first node whose balancer task runs then moves the other announced nodes too, however few forks Ansible
has. Each node still runs its own task afterwards.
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
    """A drain or return that a node is about to make in one balancer."""

    node: str
    instance: Instance
    process: tuple[str, str]  # identifies the nginx process: its host, and its nginx command
    companion: Companion
    before: States | None = None  # its original states, set once another node's call has moved it


def announce(action: NodeAction, stored: States | None = None) -> None:
    """Note in the ledger that the node's next step is its drain, or with `stored` its return to those states."""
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


def _replace_move(ledger: Ledger, move: AnnouncedMove, replacement: AnnouncedMove | None) -> None:
    """Replace a node's announced move in the ledger. None says that it has been made."""
    ledger.keep(move.node, "moves", {**ledger.kept(move.node, "moves"), str(move.instance): replacement})


def _pending_move(action: BalancerAction) -> AnnouncedMove | None:
    """Return the move that the action's host has announced for its balancer, if that is still to be made."""
    move: AnnouncedMove | None = action.ledger.kept(action.host, "moves").get(str(action.instance))
    return move


def _moves_to_combine(action: BalancerAction, own: AnnouncedMove) -> Iterator[AnnouncedMove]:
    """Yield the other pending moves that go in the same direction in the same nginx process."""
    # Only the linear strategy keeps hosts in step. Otherwise we might drain a node that has already returned.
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
    """Drain the node. The wave's calls run in parallel, and the first to arrive marks all its nodes as down."""
    own = _pending_move(action)
    if not own or own.companion.stored is not None:
        return call()
    try:
        return call(companions=[asdict(move.companion) for move in _moves_to_combine(action, own)])
    finally:
        _replace_move(action.ledger, own, replacement=None)


def restore(action: BalancerAction, call: Callable[..., Result]) -> Result:
    """Return the node to the balancer.

    One call goes first, under a lock, and restores the others too. Their calls are then told their original states, so
    that they don't mistake that change for someone rewriting nginx's file.
    """
    own = _pending_move(action)
    if not own or own.companion.stored is None:
        return call()
    with Store(action.ledger.folder / f"turn-{fingerprint(action.instance.host)}").locked():
        own = _pending_move(action) or own
        _replace_move(action.ledger, own, replacement=None)
        if own.before is None:
            others = {move.companion.key: move for move in _moves_to_combine(action, own)}
            result = call(companions=[asdict(move.companion) for move in others.values()])
            for key, before in result.get("carried", {}).items():
                _replace_move(action.ledger, others[key], replace(others[key], before=before))
            return result
    return call(before=own.before)
