"""Find what tests that run as root have left behind on the machine, by comparing its state before and after them."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lab import processes, system

MARKER = "BI100_TEST_RUN"  # in the environment of every process that one run of the tests starts
_ENGINES = re.compile("docker|libpod|buildah|bi100")
# What a machine changes by itself: logins, services' credentials, automounts, its own containers, and counters.
_OWN_MOUNTS = re.compile("/(run/(user|credentials|snapd|docker)|var/lib/docker|proc/sys|snap|media|mnt|boot|efi)(/|$)")
_OWN_SYSCTLS = re.compile(
    r"kernel/(ns_last_pid|tainted|perf_)|net/ipv4/tcp_fastopen_key|vm/stat_refresh|fs/binfmt_misc"
)
_FIREWALLS = ("iptables-nft-save", "ip6tables-nft-save", "iptables-legacy-save", "ip6tables-legacy-save")


@dataclass(frozen=True)
class MachineState:
    mounts: frozenset[str] = frozenset()
    cgroups: frozenset[str] = frozenset()  # by their paths within their hierarchies
    sysctls: Mapping[str, str] = field(default_factory=dict)
    modules: frozenset[str] = frozenset()
    firewall: frozenset[str] = frozenset()
    namespaces: frozenset[str] = frozenset()  # that this run's processes keep alive


def look(run: str) -> MachineState:
    """Return the machine's present state. `run` is the value of `MARKER` in the processes of this run."""
    mounts = system.mounts()
    hierarchies = [point for point, kind in mounts.items() if kind.startswith("cgroup")]
    return MachineState(
        mounts=frozenset(mounts),
        cgroups=frozenset(folder.removeprefix(top) for top in hierarchies for folder, _, _ in os.walk(top)),
        sysctls=dict(_sysctls()),
        modules=frozenset(path.parent.name for path in Path("/sys/module").glob("*/initstate")),
        firewall=frozenset(_firewall_rules()),
        namespaces=frozenset(_namespaces(run)),
    )


def leaks(before: MachineState, after: MachineState) -> list[str]:
    """Return a sentence for each difference between two states, except for those that a machine makes by itself."""
    differences = []
    for point in before.mounts ^ after.mounts:
        if not _OWN_MOUNTS.match(point):
            differences.append(f"mount {point} {'was left' if point in after.mounts else 'is gone'}")
    differences += [f"cgroup {path} was left" for path in after.cgroups - before.cgroups if _could_be_ours(path)]
    for name in before.sysctls.keys() & after.sysctls.keys():
        if before.sysctls[name] != after.sysctls[name]:
            differences.append(f"sysctl {name} went from {before.sysctls[name]} to {after.sysctls[name]}")
    for rule in before.firewall ^ after.firewall:
        differences.append(f"firewall rule {rule} {'was left' if rule in after.firewall else 'is gone'}")
    differences += [f"namespace {held}" for held in after.namespaces - before.namespaces]
    return sorted(differences)


def _could_be_ours(cgroup: str) -> bool:
    """Return whether the tests may have made this cgroup.

    They may if its path names a container engine or this project, or if it is at the top and isn't a systemd unit.
    """
    at_the_top = cgroup.count("/") == 1 and not cgroup.endswith((".slice", ".scope", ".mount"))
    return at_the_top or bool(_ENGINES.search(cgroup))


def _sysctls() -> Iterator[tuple[str, str]]:
    """Yield the settings that can be both read and written. The others are counters and triggers."""
    for path in Path("/proc/sys").rglob("*"):
        name = str(path.relative_to("/proc/sys"))
        with suppress(OSError):
            if path.stat().st_mode & 0o700 == 0o600 and not _OWN_SYSCTLS.match(name):
                yield name, path.read_text().strip()


def _firewall_rules() -> Iterator[str]:
    """Yield the firewall's rules, its user-defined chains, and each default policy other than ACCEPT.

    Empty tables are left out, since merely running an iptables command can create one.
    """
    for program in _FIREWALLS:
        if not system.lacking(program):
            saved = subprocess.run([program], env=system.environment(), capture_output=True, text=True).stdout
            for line in re.findall(r"(?m)^-A .*|^:\S+ (?!ACCEPT)\S+", saved):
                yield f"`{line}` of {program}"


def _namespaces(run: str) -> Iterator[str]:
    """Yield a description of each namespace, other than ours, that a process of this run is in."""
    for pid in processes.with_variable(MARKER, run):
        with suppress(OSError):
            for link in Path(f"/proc/{pid}/ns").iterdir():
                if link.readlink() != Path("/proc/self/ns", link.name).readlink():
                    program = Path(f"/proc/{pid}/comm").read_text().strip()
                    yield f"{link.readlink()} is held by process {pid} ({program})"
