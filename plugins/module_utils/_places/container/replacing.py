"""Where a container of ours would be more open than the one that it replaces, or lose something of it.

Both are compared as their engine describes them. Nothing here touches a disk.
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
# The inventory may add these, or give them other values: none of them opens a container.
_ADJUSTABLE = {
    *("--memory", "--memory-swap", "--memory-reservation", "--shm-size", "--pids-limit", "--ulimit", "--oom-score-adj"),
    *("--cpus", "--cpu-quota", "--cpu-period", "--cpu-shares", "--cpuset-cpus", "--cpuset-mems", "--cgroup-parent"),
    *("--hostname", "--add-host", "--dns", "--dns-search", "--network-alias", "--ip", "--sysctl", "--runtime"),
    *(
        "--env",
        "--label",
        "--annotation",
        "--workdir",
        "--mount",
        "--tmpfs",
        "--log-driver",
        "--log-opt",
        "--health-cmd",
    ),
    *("--init", "--stop-signal", "--stop-timeout", "--cap-drop", "--read-only"),
}
_WITH_PRIVILEGE = {"--cap-add", "--device", "DeviceCgroupRules", "MaskedPaths", "ReadonlyPaths"}  # moot beside it
_NAMED_BY_ITEM = {"--env", "--label", "--volume", "--mount", "--tmpfs", "--network-alias"}
_MAY_BE_SECRET = {"--label", "--annotation", "--log-opt", "--health-cmd"}
_SETTINGS = {
    "--user": "bi100_service_user",
    "--workdir": "bi100_service_dir",
    "--volume": "bi100_container_volumes",
    "--network": "bi100_container_network",
    "--publish": "bi100_container_ports",
}
_EVERYWHERE = ("", "0.0.0.0", "::", "[::]")
_LOOPBACK = ("127.0.0.1", "localhost", "::1", "[::1]")
_PRIVILEGED, _IPC, _USER, _HOST_NETWORK = ("--privileged", ""), ("--ipc", ""), ("--user", ""), ("--network", "host")


@dataclass(frozen=True)
class Side:
    """A container, and one that the engine made from the same image with no option at all."""

    container: Inspection
    plain: Inspection


@dataclass(frozen=True)
class Objection:
    name: str  # as bi100_container_drop takes it
    remedy: str


def check_unsupervised(old: Inspection) -> None:
    for supervisor in (each for label, each in _SUPERVISORS.items() if label in labels(old)):
        raise Refusal(
            f"The container {old['Name'].lstrip('/')} belongs to {supervisor}, which would revive or remove it once we "
            "set it aside. Name the baked image there and leave bi100_container_image out, or remove the container "
            "from it first."
        )


def check(title: str, found: Collection[Objection], drop: Collection[str]) -> None:
    dropped = {name.lstrip("-") for name in drop}
    listed = dict.fromkeys(f"{each.name} ({each.remedy})" for each in found if each.name.lstrip("-") not in dropped)
    if listed:
        raise Refusal(
            f"A container from bi100_container_image would be more open than {title}, or would lose something of it: "
            f"{'; '.join(listed)}. Change the setting beside each, or accept the difference by naming it in "
            "bi100_container_drop."
        )


class Comparison:
    """`taken_over` is whether the old container is the site's own, and still has its name.

    Otherwise the inventory has described the server before, and may change its variables and where mounts come from.
    `served_as` is the user of the old server's process, which an entrypoint may have changed.
    """

    def __init__(self, old: Side, new: Side, launch: Launch, taken_over: bool, served_as: str = "") -> None:
        self.launch, self.taken_over, self.served_as = launch, taken_over, served_as
        self.old_command = own_command(old.container)
        self.old, self.new = traits.of(old.container), traits.of(new.container)
        self.old_default, self.new_default = traits.of(old.plain), traits.of(new.plain)
        # An engine may have more fields like `Id`, which we can tell by their differing between any two containers.
        self.incidental = {name for name, value in old.plain.items() if new.plain.get(name) != value}

    def objections(self) -> list[Objection]:
        found = [*self._user(), *self._network(), *self._ports(), *self._mounts(), *self._cards(), *self._flags()]
        for trait in sorted({*self.old, *self.new}):
            if self.old.get(trait) != self.new.get(trait) and not self._moot(trait):
                found += self._any_other(trait)
        return found

    def _any_other(self, trait: Trait) -> Iterator[Objection]:
        old_chose = self.old.get(trait) != self.old_default.get(trait)
        new_chose = self.new.get(trait) != self.new_default.get(trait)
        if new_chose and self._adjustable(trait):
            return
        if old_chose:
            yield self._keep(trait)
        elif new_chose:
            yield self._leave_out(trait)

    def _adjustable(self, trait: Trait) -> bool:
        had_every_card = trait[0] == "--gpus" and _PRIVILEGED in self.old
        return trait[0] in _ADJUSTABLE or trait == ("--security-opt", "no-new-privileges") or had_every_card

    def _moot(self, trait: Trait) -> bool:
        """Return whether the difference is judged by a rule of its own, follows from another, or only closes."""
        name, item = trait
        privileged = _PRIVILEGED in self.old or _PRIVILEGED in self.new
        shared_memory = "host" in (self.old.get(_IPC), self.new.get(_IPC))
        cases = (
            name in ("--user", "--network", "--publish", "--volume"),
            name in self.incidental,
            name == "--env" and not self.taken_over,
            name == "--label" and item.startswith("bi100.fleet."),
            name == "--privileged" and trait in self.old,
            name in _WITH_PRIVILEGE and privileged,
            name == "--cap-drop" and (_PRIVILEGED in self.old or ("--cap-drop", "ALL") in self.new),
            name in ("MaskedPaths", "ReadonlyPaths") and trait in self.new,
            name == "--ipc" and self.old.get(_IPC) == "host",
            name == "--shm-size" and self.new.get(_IPC) == "host",
            name == "--stop-timeout" and trait not in self.old,
            trait == ("--security-opt", "label=disable") and (privileged or shared_memory),  # Docker adds it
        )
        return any(cases)

    def _keep(self, trait: Trait) -> Objection:
        name, item = trait
        value, shown = self.old.get(trait, "0"), item if name in _NAMED_BY_ITEM else name
        if name == "--env":
            return Objection(item, "bi100_api_key" if item == KEY else "bi100_service_env")
        if name == "--mount":
            return Objection(shown, f"bi100_container_options: {value}")
        if name in _SETTINGS:
            return Objection(shown, f"{_SETTINGS[name]}: {value}")
        if name not in traits.OPTIONS.values() or name in _MAY_BE_SECRET or "{" in value:
            given = name if name.startswith("--") else "its option"
            return Objection(shown, f"{given} in bi100_container_options, as `inspect` shows it")
        return Objection(shown, f"bi100_container_options: {name if value == 'true' else f'{name}={value}'}")

    def _leave_out(self, trait: Trait) -> Objection:
        if trait == _PRIVILEGED:
            return Objection(trait[0], "bi100_container_cards: runtime, cdi, or none with --device in the options")
        if trait == _IPC:  # which we add where the options have no --shm-size
            return Objection(trait[0], f"bi100_container_options: --shm-size={self.old.get(('--shm-size', ''), '64m')}")
        return Objection(trait[0], "take it out of bi100_container_options")

    def _user(self) -> Iterator[Objection]:
        then, now = self.old.get(_USER), self.new.get(_USER)
        if then and then != now and (not now or (self.taken_over and then != self.old_default.get(_USER))):
            yield self._keep(_USER)
        elif self.served_as and not now and self.launch.command:  # which takes the entrypoint's place
            yield Objection("--user", f"bi100_service_user: {self.served_as}")

    def _network(self) -> Iterator[Objection]:
        if _HOST_NETWORK not in self.old:
            lost = _items(self.old, "--network") - _items(self.new, "--network")
            yield from (self._keep(("--network", name)) for name in sorted(lost))

    def _ports(self) -> Iterator[Objection]:
        """A port may move, but not to an address that more can reach."""
        then, now = _items(self.old, "--publish"), _items(self.new, "--publish")
        added = sorted(now - then)
        for binding in sorted(then - now):
            moved = next((each for each in added if _no_wider(_address(binding), _address(each))), None)
            if moved:
                added.remove(moved)
            else:
                yield self._keep(("--publish", binding))
        if _HOST_NETWORK not in self.old:
            for binding in added:
                address, *ports = binding.rsplit(":", 2)
                if address not in _LOOPBACK:
                    yield Objection("--publish", f"bi100_container_ports: 127.0.0.1:{':'.join(ports)}")

    def _mounts(self) -> Iterator[Objection]:
        with_the_cards = {"/dev"} if _PRIVILEGED in self.old else set()
        ours = set() if self.taken_over else {RUNTIME}
        for path in sorted(_items(self.old, "--volume") - with_the_cards - ours):
            trait = ("--volume", path)
            source, _, flags = self.old[trait].rsplit(":", 2)
            new_source, _, new_flags = self.new.get(trait, "::").rsplit(":", 2)
            named = new_source and any(new_source in word for word in self.launch.container["options"])
            same_data = new_source == source or (named and not self.taken_over)
            if not (same_data and {*flags.split(",")} - {"rw"} <= {*new_flags.split(",")}):
                yield self._keep(trait)

    def _cards(self) -> Iterator[Objection]:
        trait = ("--env", "IX_VISIBLE_DEVICES")
        then, now = (each.get(trait, "").partition("=")[2] for each in (self.old, self.new))
        if now == "all" and then not in ("", "all") and _PRIVILEGED not in self.old:
            yield Objection(trait[1], f"bi100_container_card_ids: [{then}]")

    def _flags(self) -> Iterator[Objection]:
        """Those of the server itself that keep strangers out."""
        old, new = self.old_command, inner(self.launch.server_command)
        address, new_address = option(old, "--host"), option(new, "--host")
        if _HOST_NETWORK in self.old and _HOST_NETWORK in self.new and not _no_wider(address, new_address):
            yield Objection("--host", f"--host {address} in bi100_service_command")
        if self.taken_over and option(old, "--ssl-certfile") and not option(new, "--ssl-certfile"):
            yield Objection("--ssl-certfile", "bi100_service_command")
        if self.taken_over and option(old, "--api-key") and not self.launch.key():
            yield Objection(KEY, "bi100_api_key")


def _items(table: Traits, name: str) -> set[str]:
    return {item for each, item in table if each == name}


def _address(binding: str) -> str:
    return binding.rsplit(":", 2)[0]


def _no_wider(old: str, new: str) -> bool:
    """Return whether nobody can reach the new address who couldn't reach the old."""
    return old in _EVERYWHERE or new in (old, *_LOOPBACK)
