"""Time playbooks/patch.yml on real SSH hosts, against one ping and other tools. Needs root, sshd and GNU time.

Run it from the top of the checkout: PYTHONPATH=.:collections python benchmarks/patch_speed.py [--parts PART ...]
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lab import ssh, system, trees
from lab.cache import CACHE, ROOT, cached
from tests.support import patching

PYINFRA = "pyinfra==3.10.0"
SITE = "corex/lib64/python3/dist-packages"
PLAYBOOK = Path(sys.executable).with_name("ansible-playbook")
Command = Sequence[str | Path]


@dataclass(frozen=True)
class RunCost:
    """What one run of a command took."""

    seconds: float
    cpu: float  # of the controller's processes
    all_cpu: float  # with the hosts'. Other work on the machine changes it less than it does the time.
    memory: float  # their peak, in MiB


@dataclass(frozen=True)
class SshFleet:
    """The SSH hosts of a measurement, and the folder with their inventory."""

    hosts: Sequence[ssh.SshHost]
    folder: Path

    def reset(self) -> None:
        """Give each host the vendor's build and no state. Files are replaced by renames, so hosts can share them."""
        for host in self.hosts:
            for name in ("corex", "state"):
                shutil.rmtree(host.usr_local / name, ignore_errors=True)
            shutil.copytree(self.folder / "vendor", host.usr_local / SITE, copy_function=os.link)

    def playbook(self, path: Path) -> Command:
        """Return the command that runs a playbook on the hosts."""
        return [PLAYBOOK, "-i", self.folder / "hosts.json", path]

    def play(self, name: str, tasks: Sequence[object]) -> Command:
        """Write a playbook of these tasks, and return the command that runs it."""
        path = self.folder / f"{name}.yml"
        path.write_text(json.dumps([{"hosts": "inference", "gather_facts": False, "tasks": tasks}]))
        return self.playbook(path)


@contextmanager
def fleet_of(count: int) -> Iterator[SshFleet]:
    """Start so many SSH hosts, and yield them with their connections open."""
    with system.scratch() as folder, ssh.ssh_hosts(count) as hosts:
        trees.vendor(folder / "vendor")
        settings = {"bi100_python": "/usr/bin/python3", "bi100_state_dir": "/usr/local/state"}
        ssh.write_inventory(folder / "hosts.json", hosts, **settings, bi100_report_dir=str(folder / "reports"))
        fleet = SshFleet(hosts, folder)
        measure(ping(fleet))  # opens the connections that all Ansible runs then share
        yield fleet


def measure(command: Command, memory: bool = False) -> RunCost:
    """Run a command, and return what it took. With `memory`, sample its memory too. Exit if it fails."""
    started = time.monotonic()
    peak = 0.0
    before = _cpu_seconds(os.getpid())
    with open(os.memfd_create("output"), "w+") as output:
        process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        while True:
            ended, status, usage = os.wait4(process.pid, os.WNOHANG if memory else 0)
            if ended:
                break
            peak = max(peak, _proportional_mib(process.pid))
            time.sleep(0.05)
        if status:
            output.seek(0)
            sys.exit(output.read())
    return RunCost(
        seconds=time.monotonic() - started,
        cpu=usage.ru_utime + usage.ru_stime,
        all_cpu=_cpu_seconds(os.getpid()) - before,
        memory=peak,
    )


def _children(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def _cpu_seconds(pid: int) -> float:
    """Return the CPU time of a process and its descendants, living or ended. The hosts' sshd are among ours."""
    with suppress(OSError):  # it has just ended
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(_cpu_seconds, _children(pid)))
    return 0


def _proportional_mib(pid: int) -> float:
    """Return the memory of a process and its descendants, with the pages that they share counted once."""
    with suppress(OSError, IndexError):  # it has just ended
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024
        return own + sum(map(_proportional_mib, _children(pid)))
    return 0


def ping(fleet: SshFleet) -> Command:
    """Return the command that pings each host once."""
    return fleet.play("ping", [{"ansible.builtin.ping": None}])


def ours(fleet: SshFleet) -> Command:
    """Return the command that runs patch.yml."""
    return fleet.playbook(ROOT / "playbooks/patch.yml")


def _workload(fleet: SshFleet) -> tuple[list[tuple[str, str]], list[tuple[Path, str]]]:
    """Return work for another tool that matches the default patches'.

    That is as many one-line edits as they make, in the same files, and the files that they add.
    """
    before = fleet.folder / "vendor"
    after = trees.vendor(fleet.folder / "patched")
    plan, _ = patching.patcher(after).apply(patching.selection())
    added = [path for path in plan.changed_paths() if not (before / path).exists()]
    edited = [path for path in plan.changed_paths() if path not in added]
    edits = []
    for path in edited:
        hunks = subprocess.run(["diff", "-U0", before / path, after / path], capture_output=True).stdout
        edits += [(f"/usr/local/{SITE}/{path}", f"# edit {number}") for number in range(hunks.count(b"\n@@"))]
    shutil.rmtree(f"{after}.state")
    print(f"  ({len(edits)} edits and {len(added)} files)")
    return edits, [(after / path, f"/usr/local/{SITE}/{path}") for path in added]


def stock(fleet: SshFleet) -> Command:
    """Return the command that does the same work with Ansible's own modules."""
    edits, files = _workload(fleet)
    folders = sorted({os.path.dirname(dest) for _, dest in files})
    return fleet.play(
        "stock",
        [
            *({"ansible.builtin.lineinfile": {"path": path, "line": line}} for path, line in edits),
            *({"ansible.builtin.file": {"path": folder, "state": "directory"}} for folder in folders),
            *({"ansible.builtin.copy": {"src": str(source), "dest": dest}} for source, dest in files),
        ],
    )


def pyinfra(fleet: SshFleet) -> Command:
    """Return the command that does the same work with pyinfra, which is installed on first use."""

    def install(folder: Path) -> None:
        system.run(sys.executable, "-m", "venv", folder)
        system.run(folder / "bin/python", "-m", "pip", "install", "--quiet", PYINFRA)

    python = cached(CACHE / "envs" / PYINFRA.replace("==", "-"), install) / "bin/python"
    edits, files = _workload(fleet)
    operations = [f"files.line({path!r}, {line!r})" for path, line in edits]
    operations += [f"files.put({str(source)!r}, {dest!r})" for source, dest in files]
    (fleet.folder / "deploy.py").write_text("\n".join(["from pyinfra.operations import files", *operations]))
    config = fleet.hosts[0].vars["ansible_ssh_common_args"].removeprefix("-F ")
    access = {"ssh_user": "root", "ssh_config_file": config, "ssh_strict_host_key_checking": "off"}
    access["ssh_known_hosts_file"] = str(fleet.folder / "known_hosts")
    (fleet.folder / "inventory.py").write_text(f"hosts = {[(host.address, access) for host in fleet.hosts]!r}")
    return [python, "-m", "pyinfra", "-y", fleet.folder / "inventory.py", fleet.folder / "deploy.py"]


def compare(fleet: SshFleet, method: Callable[[SshFleet], Command], rounds: int) -> None:
    """Print the time of a method's first run and of a run with no change, as multiples of a ping.

    Each round has a ping before and after the two runs, so that they all share the noise.
    """
    print(f"{method.__name__} on {len(fleet.hosts)} hosts, median of {rounds}:")
    command = method(fleet)
    costs: dict[str, list[RunCost]] = {"ping": [], "first run": [], "no change": []}
    for _ in range(rounds):
        fleet.reset()
        costs["ping"].append(measure(ping(fleet)))
        costs["first run"].append(measure(command))
        costs["no change"].append(measure(command))
        costs["ping"].append(measure(ping(fleet)))
    _print_ratios(costs, "ping")


def _print_ratios(costs: Mapping[str, Sequence[RunCost]], unit: str) -> None:
    """Print the median time and CPU time of each kind of run, and their ratios to the kind named `unit`."""
    seconds = {name: statistics.median(cost.seconds for cost in runs) for name, runs in costs.items()}
    cpu = {name: statistics.median(cost.all_cpu for cost in runs) for name, runs in costs.items()}
    for name in costs:
        print(
            f"  {name:10} {seconds[name]:7.2f} s {seconds[name] / seconds[unit]:6.2f} x"
            f" {cpu[name]:7.2f} s of CPU {cpu[name] / cpu[unit]:6.2f} x"
        )
    print(f"  (load average {os.getloadavg()[0]:.1f})")


def _with_overlay(fleet: SshFleet, megabytes: int) -> Command:
    """Return the command that runs patch.yml with a site's patch, which brings a library of that size."""
    folder = fleet.folder / f"overlay{megabytes}"
    folder.mkdir()
    (folder / "patch.yml").write_text("package: vllm\nfiles: [{src: kernels.so, dest: vllm/kernels.so}]\n")
    with (folder / "kernels.so").open("wb") as library:
        library.writelines(os.urandom(1_000_000) for _ in range(megabytes))
    return [*ours(fleet), "-e", json.dumps({"bi100_patch_dirs": [str(folder)]})]


def overlay(count: int, rounds: int) -> None:
    """Print what a large unchanged file adds to a run. The runs with and without it take turns, on separate hosts."""
    print(f"patch.yml on {count} hosts with nothing to change, without and with a file of 50 MB, median of {rounds}:")
    with fleet_of(2 * count) as fleet:
        fleet.reset()
        names = [host.name for host in fleet.hosts]
        commands = {
            "without": [*ours(fleet), "--limit", ",".join(names[:count])],
            "with": [*_with_overlay(fleet, 50), "--limit", ",".join(names[count:])],
        }
        for command in commands.values():
            measure(command)  # the first run, which does change the hosts
        costs: dict[str, list[RunCost]] = {name: [] for name in commands}
        for _ in range(rounds):
            for name, command in commands.items():
                costs[name].append(measure(command))
    _print_ratios(costs, "without")


def memory(count: int, sizes: Sequence[int]) -> None:
    """Print the peak memory of a node and of the controller, for a site's file of each size."""
    print(f"Peak memory of a first run, in MiB: a node's largest process, and the controller for 1 and {count} hosts:")
    with fleet_of(count) as fleet:
        peaks = fleet.folder / "peaks"
        python = fleet.folder / "python"
        python.write_text(f'#!/bin/sh\nexec /usr/bin/time -f %M -q -a -o {peaks} /usr/bin/python3 "$@"\n')
        python.chmod(0o755)
        for megabytes in sizes:
            command = [*_with_overlay(fleet, megabytes), "-e", f"ansible_python_interpreter={python}"]
            controller = []
            peaks.write_text("")
            for limit in (fleet.hosts[0].name, "all"):
                fleet.reset()
                controller.append(measure([*command, "--limit", limit], memory=True).memory)
            node = max(map(int, peaks.read_text().split())) / 1024
            one, many = controller
            more = (many - one) / (count - 1)
            print(
                f"  {megabytes:4} MB  node {node:4.0f}  controller {one:4.0f} and {many:4.0f}: {more:.0f} for each more"
            )


def scale(counts: Sequence[int]) -> None:
    """Print what a first run of patch.yml takes on each number of hosts."""
    print("A first run of patch.yml:")
    for count in counts:
        with fleet_of(count) as fleet:
            fleet.reset()
            cost = measure(ours(fleet), memory=True)
        print(f"  {count:4} hosts {cost.seconds:7.2f} s {cost.cpu:7.2f} s of CPU {cost.memory:6.0f} MiB")


def main() -> None:
    methods = {method.__name__: method for method in (ours, stock, pyinfra)}
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*methods, "scale", "overlay", "memory"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--hosts", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=5, help="of patch.yml; the other tools run once")
    parser.add_argument("--scale", type=int, nargs="+", default=[10, 30, 100], metavar="HOSTS")
    parser.add_argument("--sizes", type=int, nargs="+", default=[0, 50, 500], metavar="MB", help="for `memory`")
    arguments = parser.parse_args()
    for name in arguments.parts:
        if name == "scale":
            scale(arguments.scale)
        elif name == "overlay":
            for count in sorted({1, arguments.hosts}):
                overlay(count, arguments.rounds)
        elif name == "memory":
            memory(4, arguments.sizes)
        else:
            with fleet_of(arguments.hosts) as fleet:
                compare(fleet, methods[name], arguments.rounds if name == "ours" else 1)


if __name__ == "__main__":
    main()
