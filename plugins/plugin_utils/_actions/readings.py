"""Read a balancer once for all the hosts that go through a task together.

Each host's plan stores its balancer settings in the ledger. The first host whose task runs reads the balancer for all
of them, and leaves each other host's result in the ledger.
"""

from __future__ import annotations

from ...module_utils._balancers.instances import Instance
from ...module_utils._base.store import Store, fingerprint
from .._inputs import ansible_internals
from .._rollout.state import HostRun, Json
from .action import NodeAction, Result, instances_of
from .balancing import BalancerAction, may_refuse, own_settings


def announce(action: NodeAction) -> None:
    """Store in the ledger the host's own settings for each of its balancers, so that another host can read for it."""
    instances = instances_of(action.settings)
    action.ledger.keep(action.host, "seats", {str(instance): own_settings(action, instance) for instance in instances})


def read(action: BalancerAction, **more: object) -> Result:
    """Return the host's status in the balancer. Unless another host has read it, read it for the whole batch."""
    instance = action.instance
    topic = f"reading-{fingerprint([ansible_internals.task_id(action), str(instance)])}"
    with Store(action.ledger.folder / f"turn-{fingerprint(str(instance))}").locked():
        if stored_reading := action.ledger.kept(action.host, topic):
            action.ledger.keep(action.host, topic, {})
            return stored_reading
        seats = {action.host: _seat_request(action.record, own_settings(action, instance)), **_others(action, instance)}
        answer = action.call(seats=seats, **more)
        if "readings" not in answer:  # the module crashed
            return answer
        for host, reading in answer["readings"].items():
            if host != action.host:
                action.ledger.keep(host, topic, reading)
        return dict(answer["readings"][action.host])


def _others(action: BalancerAction, instance: Instance) -> dict[str, Json]:
    """Return the settings of the batch's other hosts that are behind that balancer, and in the same phase."""
    seats = {}
    for other in action.batch():
        settings = action.ledger.kept(other.name, "seats").get(str(instance))
        if settings and other.name != action.host and other.phase is action.record.phase:
            seats[other.name] = _seat_request(other, settings)
    return seats


def _seat_request(host: HostRun, settings: Json) -> Json:
    """Return what the module is told of one host, to read the balancer for it."""
    return {**settings, "may_refuse": may_refuse(host)}
