"""Find where a new container would be less restricted than the one that it replaces, or lack one of its settings.

The two are compared by their traits, which are the settings that `inspect` shows. Nothing here touches a disk.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Iterator

from ..._base.errors import Refusal
from ..._base.names import RUNTIME
from ..._serving.command import inner, option
from ..._serving.launch import KEY, Launch
from . import traits
from .engine import Inspection, labels
from .launches import own_command
from .traits import Trait, Traits

_SUPERVISORS = {
    "com.docker.compose.project": "Compose",
    "io.podman.compose.project": "Compose",
    "io.kubernetes.pod.name": "Kubernetes",
    "PODMAN_SYSTEMD_UNIT": "a systemd unit",
}
# The inventory may add these options or change their values, since none gives a container more access.
_ADJUSTABLE = {
    *("--memory", "--memory-swap", "--memory-reservation", "--shm-size", "--pids-limit", "--ulimit", "--oom-score-adj"),
    *("--cpus", "--cpu-quota", "--cpu-period", "--cpu-shares", "--cpuset-cpus", "--cpuset-mems", "--cgroup-parent"),
    *("--hostname", "--add-host", "--dns", "--dns-search", "--network-alias", "--ip", "--sysctl", "--runtime"),
    *("--env", "--label", "--annotation", "--workdir", "--mount", "--tmpfs"),
    *("--log-driver", "--log-opt", "--health-cmd"),
    *("--init", "--stop-signal", "--stop-timeout", "--cap-drop", "--read-only"),
}
# These have no effect in a privileged container.
_OVERRIDDEN_BY_PRIVILEGED = {"--cap-add", "--device", "DeviceCgroupRules", "MaskedPaths", "ReadonlyPaths"}
# An objection names the item.
_NAMED_BY_ITEM = {"--env", "--label", "--volume", "--mount", "--tmpfs", "--network-alias"}
_MAY_BE_SECRET = {"--label", "--annotation", "--log-opt", "--health-cmd"}  # an objection omits their values
_SETTINGS = {
    "--user": "bi100_service_user",
    "--workdir": "bi100_service_dir",
    "--volume": "bi100_container_volumes",
    "--network": "bi100_container_network",
    "--publish": "bi100_container_ports",
}
_EVERYWHERE = ("", "0.0.0.0", "::", "[::]")
_LOOPBACK = ("127.0.0.1", "localhost", "::1", "[::1]")
_PRIVILEGED = ("--privileged", "")
_IPC = ("--ipc", "")
_USER = ("--user", "")
_HOST_NETWORK = ("--network", "host")


@dataclass(frozen=True)
class Side:
    """One side of the comparison: the old container, or the new one."""

    container: Inspection
    plain: Inspection  # a container from the same image with no options, which shows the defaults


@dataclass(frozen=True)
class Objection:
    """One difference that keeps us from replacing a container, and the setting that removes it."""

    name: str  # the name by which bi100_container_drop accepts this difference
    remedy: str


def check_unsupervised(old: Inspection) -> None:
    """Refuse a container that Compose, Kubernetes or systemd looks after."""
    supervisors = [supervisor for label, supervisor in _SUPERVISORS.items() if label in labels(old)]
    if supervisors:
        raise Refusal(
            f"The container {old['Name'].lstrip('/')} belongs to {supervisors[0]}, which would revive or remove it "
            "once we set it aside. Name the baked image there and leave bi100_container_image out, or remove the "
            "container from it first."
        )


def check(title: str, objections: Collection[Objection], drop: Collection[str]) -> None:
    """Refuse, and list the objections, unless bi100_container_drop (`drop`) accepts every one of them."""
    dropped = {name.lstrip("-") for name in drop}
    remaining = [objection for objection in objections if objection.name.lstrip("-") not in dropped]
    listed = dict.fromkeys(f"{objection.name} ({objection.remedy})" for objection in remaining)  # each only once
    if listed:
        raise Refusal(
            f"A container from bi100_container_image would be more open than {title}, or would lose something of it: "
            f"{'; '.join(listed)}. Change the setting beside each, or accept the difference by naming it in "
            "bi100_container_drop."
        )


class Replacement:
    """Finds the objections to replacing an old container with a new one.

    `taken_over` is true if the old container is the site's own, and is being replaced for the first time. Otherwise the
    inventory already describes the server, so it may change the variables and the sources of mounts.

    `served_as` is the user of the old server's process. It differs from the container's user if an entrypoint script
    switched to another.
    """

    def __init__(self, old: Side, new: Side, launch: Launch, taken_over: bool, served_as: str = "") -> None:
        self.launch = launch
        self.taken_over = taken_over
        self.served_as = served_as
        self.old_command = own_command(old.container)
        self.old = traits.of(old.container)
        self.new = traits.of(new.container)
        self.old_default = traits.of(old.plain)
        self.new_default = traits.of(new.plain)
        # An engine may have unknown fields that identify a container, as `Id` does. We recognise them because they
        # differ even between two containers that were created without options.
        self.incidental = {name for name, value in old.plain.items() if new.plain.get(name) != value}

    def objections(self) -> list[Objection]:
        """Return the objections of the rules for single options, and then those to any other difference."""
        objections = [
            *self._user_objections(),
            *self._network_objections(),
            *self._port_objections(),
            *self._mount_objections(),
            *self._card_objections(),
            *self._flag_objections(),
        ]
        for trait in sorted({*self.old, *self.new}):
            if self.old.get(trait) != self.new.get(trait) and not self._is_exempt(trait):
                objections += self._other_objections(trait)
        return objections

    def _other_objections(self, trait: Trait) -> Iterator[Objection]:
        """Object to a difference that has no rule of its own, unless it comes from the images or is harmless."""
        old_chose = self.old.get(trait) != self.old_default.get(trait)
        new_chose = self.new.get(trait) != self.new_default.get(trait)
        if new_chose and self._is_adjustable(trait):
            return
        if old_chose:
            yield self._objection_to_losing(trait)
        elif new_chose:
            yield self._objection_to_adding(trait)

    def _is_adjustable(self, trait: Trait) -> bool:
        """Return whether the inventory may add this trait or change its value, since that grants no access."""
        name, _ = trait
        had_every_card = name == "--gpus" and _PRIVILEGED in self.old
        return name in _ADJUSTABLE or trait == ("--security-opt", "no-new-privileges") or had_every_card

    def _is_exempt(self, trait: Trait) -> bool:
        """Return whether `_other_objections` should skip the difference.

        It should if another rule judges the difference, if it only follows from another difference, or if it makes the
        new container more restricted.
        """
        name, item = trait
        privileged = _PRIVILEGED in self.old or _PRIVILEGED in self.new
        shared_memory = "host" in (self.old.get(_IPC), self.new.get(_IPC))
        cases = (
            name in ("--user", "--network", "--publish", "--volume"),
            name in self.incidental,
            name == "--env" and not self.taken_over,
            name == "--label" and item.startswith("bi100.fleet."),
            name == "--privileged" and trait in self.old,
            name in _OVERRIDDEN_BY_PRIVILEGED and privileged,
            name == "--cap-drop" and (_PRIVILEGED in self.old or ("--cap-drop", "ALL") in self.new),
            name in ("MaskedPaths", "ReadonlyPaths") and trait in self.new,
            name == "--ipc" and self.old.get(_IPC) == "host",
            name == "--shm-size" and self.new.get(_IPC) == "host",
            name == "--stop-timeout" and trait not in self.old,
            trait == ("--security-opt", "label=disable") and (privileged or shared_memory),  # Docker adds it
        )
        return any(cases)

    def _objection_to_losing(self, trait: Trait) -> Objection:
        """Return the objection to losing a trait of the old container, with the setting that keeps it."""
        name, item = trait
        value = self.old.get(trait, "0")
        subject = item if name in _NAMED_BY_ITEM else name
        if name == "--env":
            return Objection(item, "bi100_api_key" if item == KEY else "bi100_service_env")
        if name == "--mount":
            return Objection(subject, f"bi100_container_options: {value}")
        if name in _SETTINGS:
            return Objection(subject, f"{_SETTINGS[name]}: {value}")
        if name not in traits.OPTIONS.values() or name in _MAY_BE_SECRET or "{" in value:
            given = name if name.startswith("--") else "its option"
            return Objection(subject, f"{given} in bi100_container_options, as `inspect` shows it")
        written = name if value == "true" else f"{name}={value}"
        return Objection(subject, f"bi100_container_options: {written}")

    def _objection_to_adding(self, trait: Trait) -> Objection:
        """Return the objection to a trait that only the new container has, with the setting that avoids it."""
        name, _ = trait
        if trait == _PRIVILEGED:
            return Objection(name, "bi100_container_cards: runtime, cdi, or none with --device in the options")
        if trait == _IPC:  # we add --ipc=host ourselves, unless the options have --shm-size
            size = self.old.get(("--shm-size", ""), "64m")
            return Objection(name, f"bi100_container_options: --shm-size={size}")
        return Objection(name, "take it out of bi100_container_options")

    def _user_objections(self) -> Iterator[Objection]:
        """Object if the server would become root, or if the user that the site chose would change."""
        old_user = self.old.get(_USER)  # root has no such trait
        new_user = self.new.get(_USER)
        site_chose_user = self.taken_over and old_user != self.old_default.get(_USER)
        if old_user and old_user != new_user and (not new_user or site_chose_user):
            yield self._objection_to_losing(_USER)
        elif self.served_as and not new_user and self.launch.command:  # our command skips the entrypoint
            yield Objection("--user", f"bi100_service_user: {self.served_as}")

    def _network_objections(self) -> Iterator[Objection]:
        """Object to each network that the container would leave, unless it had the host's."""
        if _HOST_NETWORK not in self.old:
            lost = _items(self.old, "--network") - _items(self.new, "--network")
            yield from (self._objection_to_losing(("--network", name)) for name in sorted(lost))

    def _port_objections(self) -> Iterator[Objection]:
        """Object to a published port that is lost, or to a new one that other machines can reach.

        A port may be replaced by another, as long as the new address is reachable by no more clients than the old.
        """
        old_bindings = _items(self.old, "--publish")
        new_bindings = _items(self.new, "--publish")
        added = sorted(new_bindings - old_bindings)
        for binding in sorted(old_bindings - new_bindings):
            moved = next((new for new in added if _no_wider(_address(binding), _address(new))), None)
            if moved:
                added.remove(moved)
            else:
                yield self._objection_to_losing(("--publish", binding))
        if _HOST_NETWORK not in self.old:
            for binding in added:
                address, *ports = binding.rsplit(":", 2)
                if address not in _LOOPBACK:
                    yield Objection("--publish", f"bi100_container_ports: 127.0.0.1:{':'.join(ports)}")

    def _mount_objections(self) -> Iterator[Objection]:
        """Object to a volume that is lost, holds other data, or loses a flag such as `ro`."""
        card_mounts = {"/dev"} if _PRIVILEGED in self.old else set()
        our_mounts = set() if self.taken_over else {RUNTIME}
        for path in sorted(_items(self.old, "--volume") - card_mounts - our_mounts):
            trait = ("--volume", path)
            source, _, flags = self.old[trait].rsplit(":", 2)
            new_source, _, new_flags = self.new.get(trait, "::").rsplit(":", 2)
            inventory_names_it = new_source and any(new_source in word for word in self.launch.container["options"])
            same_data = new_source == source or (inventory_names_it and not self.taken_over)
            lost_flags = set(flags.split(",")) - {"rw"} - set(new_flags.split(","))
            if not same_data or lost_flags:
                yield self._objection_to_losing(trait)

    def _card_objections(self) -> Iterator[Objection]:
        """Object if a container that had only some cards would get all of them."""
        variable = "IX_VISIBLE_DEVICES"
        old_cards = self.old.get(("--env", variable), "").partition("=")[2]
        new_cards = self.new.get(("--env", variable), "").partition("=")[2]
        if new_cards == "all" and old_cards not in ("", "all") and _PRIVILEGED not in self.old:
            yield Objection(variable, f"bi100_container_card_ids: [{old_cards}]")

    def _flag_objections(self) -> Iterator[Objection]:
        """Object if the server's command would lose a flag that limits access: its --host, its TLS or its API key."""
        old = self.old_command
        new = inner(self.launch.server_command)
        address = option(old, "--host")
        new_address = option(new, "--host")
        if _HOST_NETWORK in self.old and _HOST_NETWORK in self.new and not _no_wider(address, new_address):
            yield Objection("--host", f"--host {address} in bi100_service_command")
        if self.taken_over and option(old, "--ssl-certfile") and not option(new, "--ssl-certfile"):
            yield Objection("--ssl-certfile", "bi100_service_command")
        if self.taken_over and option(old, "--api-key") and not self.launch.key():
            yield Objection(KEY, "bi100_api_key")


def _items(table: Traits, name: str) -> set[str]:
    """Return the items that one option has in the table, such as the paths of --volume."""
    return {item for trait_name, item in table if trait_name == name}


def _address(binding: str) -> str:
    """Return the host's address in a binding such as `127.0.0.1:8000:8000`."""
    return binding.rsplit(":", 2)[0]


def _no_wider(old: str, new: str) -> bool:
    """Return whether nobody can reach the new address who couldn't reach the old."""
    return old in _EVERYWHERE or new in (old, *_LOOPBACK)
