"""A running server, as a node describes it to the controller that writes an inventory."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

# The settings that a running server decides. What an inventory said of them before gives way.
OF_A_SERVER = (
    *("python", "env", "api_key", "container", "container_image", "service_manager", "service_command"),
    *("service_env", "service_dir", "service_user", "service_port", "service_address", "service_take_over"),
    *("service_unit", "service_start_command", "service_stop_command", "service_log"),
)


@dataclass(frozen=True)
class DiscoveredServer:
    """A server that runs on a node, with the settings that would start it again.

    In `settings`, which lack the prefix, a secret is a mapping of its name (`secret`) and a salted `digest`.
    """

    process: str  # equal for all the hosts that see it
    port: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""  # in the inventory with which we started it
    claimed: bool = False  # the host's own settings name its port or its container
    as_declared: bool = False  # and they know more than the process shows, so they stay
    edits: Mapping[str, Sequence[str]] = field(default_factory=dict)  # files changed by hand, by package
    notes: Sequence[str] = ()
    left_out: str = ""  # why it isn't adopted
    needs_a_person: bool = False
