"""Recall the balancers' usual weights, if an interrupted soak of an earlier run didn't restore them."""

from __future__ import annotations

from ...module_utils._balancers.instances import Instance
from ...module_utils._base.store import Store, fingerprint
from .._inputs.settings import HostSettings
from .._rollout.state import Json
from .action import NodeAction, instances_of


def key(settings: HostSettings, instance: Instance) -> str:
    """Return the name under which the usual weights of one balancer's pool are stored."""
    return fingerprint([instance.host, instance.address, settings["bi100_haproxy_backend"]])


def _report_folder_store(action: NodeAction) -> Store:
    """Return the store in the report folder, where earlier releases of the collection kept the usual weights."""
    return Store(action.report_dir() / "weights", kind="weights")


def recall(action: NodeAction, on_the_node: Json) -> Json:
    """Put the usual weights of the node's present balancers in the ledger, and return them.

    `on_the_node` has the weights that the node has stored. The ledger gets a copy, to tell later whether that is
    outdated.
    """
    keys = [key(action.settings, instance) for instance in instances_of(action.settings)]
    noted = {name: on_the_node.get(name) or _report_folder_store(action).load(name) for name in keys}
    usual = {name: weights for name, weights in noted.items() if weights}
    action.ledger.keep(action.host, "weights", usual)
    action.ledger.keep(action.host, "weights on the node", on_the_node)
    return usual


def forget_in_reports(action: NodeAction, instance: Instance) -> None:
    _report_folder_store(action).remove(key(action.settings, instance))
