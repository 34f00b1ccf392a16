"""What scripts/test takes for a leak, and what for the machine's own doing."""

import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest

from lab import engine_leftovers, system, traces
from lab.cache import ROOT

BEFORE = traces.MachineState(
    mounts=frozenset({"/", "/run"}),
    cgroups=frozenset({"", "/system.slice"}),
    sysctls={"net/ipv4/ip_forward": "0"},
    firewall=frozenset({"-A INPUT -j site"}),
)
# It runs in namespaces of its own, so what it leaks is real and still ends with it.
LEAKING = """
import os, subprocess, sys
from lab import traces
before = traces.look("run")
subprocess.run(["mount", "-t", "tmpfs", "tmpfs", sys.argv[1]], check=True)
open("/proc/sys/net/ipv4/ip_default_ttl", "w").write("17")
subprocess.run(["/usr/sbin/iptables-legacy", "--wait", "-A", "INPUT", "-j", "DROP"], check=True)
keep, env = ["unshare", "--uts", "sh", "-c", "echo; exec cat"], {**os.environ, traces.MARKER: "run"}
with subprocess.Popen(keep, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
    keeper.stdout.readline()
    print(*traces.leaks(before, traces.look("run")), sep="\\n")
"""


@pytest.mark.parametrize(
    ("field", "added", "leaks"),
    [
        ("mounts", "/run/netns", True),
        ("mounts", "/tmp/bi100-x/storage/overlay", True),
        ("mounts", "/run/user/1000", False),
        ("mounts", "/proc/sys/fs/binfmt_misc", False),
        ("cgroups", "/libpod_parent/conmon", True),
        ("cgroups", "/system.slice/docker-1f.scope", True),
        ("cgroups", "/anything", True),
        ("cgroups", "/system.slice/apt-daily.service", False),
        ("cgroups", "/machine.slice", False),
        ("firewall", "-A FORWARD -j CNI-FORWARD", True),
        ("modules", "overlay", False),
    ],
)
def test_something_new(field, added, leaks):
    after = replace(BEFORE, **{field: getattr(BEFORE, field) | {added}})
    assert [added in each for each in traces.leaks(BEFORE, after)] == ([True] if leaks else [])


def test_something_gone_or_changed():
    sysctls = {"net/ipv4/ip_forward": "1", "net/ipv4/conf/new0/forwarding": "1"}
    assert traces.leaks(BEFORE, traces.MachineState(mounts=frozenset({"/"}), sysctls=sysctls)) == [
        "firewall rule -A INPUT -j site is gone",
        "mount /run is gone",
        "sysctl net/ipv4/ip_forward went from 0 to 1",
    ]


def test_real_leaks_are_seen(tmp_path):
    if reason := system.lacking("unshare", "iptables-legacy", root=True):
        pytest.skip(reason)
    command = ["unshare", "--mount", "--net", sys.executable, "-c", LEAKING, tmp_path]
    said = subprocess.check_output(command, cwd=ROOT, text=True)
    for leak in (
        f"mount {tmp_path} was left",
        "ip_default_ttl went from 64 to 17",
        "-A INPUT -j DROP",
        "namespace uts",
    ):
        assert leak in said


def test_the_last_engine_to_end_removes_the_cgroups_that_the_machine_lacked(tmp_path, monkeypatch):
    """Plain folders stand in for a hierarchy of cgroups."""
    monkeypatch.setattr(engine_leftovers, "_LEDGER", tmp_path / "ledger")
    monkeypatch.setattr(system, "mounts", lambda: {f"{tmp_path}/cpu": "cgroup", "/run/netns": "tmpfs"})
    (tmp_path / "cpu/docker").mkdir(parents=True)
    with ExitStack() as later:
        with engine_leftovers.removed_afterwards():
            (tmp_path / "cpu/libpod_parent/conmon").mkdir(parents=True)
            later.enter_context(engine_leftovers.removed_afterwards())
        assert (tmp_path / "cpu/libpod_parent/conmon").exists()
    assert [path.name for path in (tmp_path / "cpu").iterdir()] == ["docker"]
