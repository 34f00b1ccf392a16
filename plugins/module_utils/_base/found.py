"""A running server, as a node describes it to the controller that writes an inventory."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

# The settings that discovery reads from a running server. They replace any values that the inventory had for them.
OF_A_SERVER = (
    *("python", "env", "api_key", "container", "container_image", "service_manager", "service_command"),
    *("service_env", "service_dir", "service_user", "service_port", "service_address", "service_take_over"),
    *("service_unit", "service_start_command", "service_stop_command", "service_log"),
)


@dataclass(frozen=True)
class DiscoveredServer:
    """A server that runs on a node, with the settings that would start it again.

    The keys of `settings` lack the `bi100_` prefix. In place of a secret value stands a mapping with the secret's name
    (`secret`) and a salted hash (`digest`).
    """

    process: str  # identifies the process, and is the same for all inventory hosts on its machine
    port: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""  # its host's name in the inventory, if this collection started it
    claimed: bool = False  # the host's existing settings already describe this server, as by its port or container
    as_declared: bool = False  # keep those settings: they name commands or an image, which the process doesn't show
    edits: Mapping[str, Sequence[str]] = field(default_factory=dict)  # files changed by hand, by package
    notes: Sequence[str] = ()
    left_out: str = ""  # why it can't be put into the inventory, or empty if it can
    needs_a_person: bool = False  # `left_out` is a problem that the operator must solve, and not just a remark
