"""Stored state holds its own paths and ports, also inside hashes. So it is put back where it stood, in namespaces."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from lab import containers, system
from tests.support.playbook import BIN, ROOT, Run

TOP = Path("/srv/fleet")
FROZEN_BOOT_ID = b"00000000-0000-4000-8000-000000000001"


@dataclass
class Machine:
    """`folder` is /srv/fleet to what `enter` runs."""

    frozen: Path
    folder: Path
    enter: list
    inventory: Path | None = None

    def thaw(self, name, place="toy", rebooted=False):
        """Put a frozen folder in its place, and return that as the test sees it."""
        folder = shutil.copytree(self.frozen / name, self.folder / place)
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
        for path in () if rebooted else folder.rglob("*.json"):
            path.write_bytes(path.read_bytes().replace(FROZEN_BOOT_ID, boot_id))
        self.inventory = folder / "inventory.json"
        return folder

    def revive(self):
        running = TOP / "toy/state/servers/node1/running.json"
        system.run(*self.enter, sys.executable, Path(__file__).with_name("revive.py"), running)

    def play(self, name, *arguments, **variables):
        reports = self.inventory.with_name("reports")
        variables["bi100_allow_open"] = True  # the frozen stand-in ignores the key that its inventory gives it
        extra = json.dumps({"bi100_report_dir": reports, **variables}, default=str)
        path = ROOT / f"playbooks/{name}.yml" if isinstance(name, str) else name
        playbook = [BIN / "ansible-playbook", "-i", self.inventory, path, "-e", extra]
        done = subprocess.run(
            [*self.enter, *playbook, *arguments],
            env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return Run(done.returncode, done.stdout, reports)


@pytest.fixture
def network():
    if reason := system.lacking("ip", "unshare", "nsenter", root=True):
        pytest.skip(reason)
    with containers.private_network() as entered:
        yield entered


@pytest.fixture
def machine(network, tmp_path):
    """Its processes all end with it."""
    frozen, folder = Path(__file__).with_name("format1"), tmp_path / TOP.name
    shutil.copytree(frozen / "patches", folder / "patches")
    (folder / "venv").symlink_to(sys.prefix)
    mounts = [["mount", "--rbind", tmp_path, TOP.parent]]
    if ROOT.is_relative_to(TOP.parent):  # the checkout must stay in sight
        mounts.insert(0, ["mount", "--rbind", "--mkdir", ROOT, tmp_path / ROOT.relative_to(TOP.parent)])
    script = " && ".join(
        [*(shlex.join(map(str, each)) for each in mounts), "echo ready && while read -r _; do :; done"]
    )
    unshare = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", script]
    with network(), subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        spaces = f"/proc/{holder.pid}/ns"
        yield Machine(
            frozen, folder, ["nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children", f"--wd={ROOT}"]
        )
