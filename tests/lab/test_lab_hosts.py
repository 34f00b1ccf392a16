"""Each kind of test host works, and is gone afterwards."""

import pwd
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from lab import containers, haproxy, image, processes, ssh
from lab.fleet import Lab
from lab.load import load


def needs(reason):
    return pytest.mark.skipif(bool(reason), reason=reason or "")


def ansible(inventory, *arguments):
    command = [sys.executable, "-m", "ansible", "adhoc", "inference", "-i", inventory, *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@needs(ssh.why_not())
def test_ssh_hosts_are_private_and_can_be_cut_off():
    with ssh.ssh_hosts(2, user="labadmin") as (first, second):
        assert first.run("uname -n; id -un; sudo touch /usr/local/mine; sudo id -un") == "node1\nlabadmin\nroot\n"
        assert second.run("ls /usr/local") == ""
        assert "labadmin" not in [user.pw_name for user in pwd.getpwall()]
        daemon = Path("/proc", first.run("setsid sleep 60 >/dev/null 2>&1 & echo $!").strip(), "exe")
        first.stop()
        with pytest.raises(RuntimeError, match="Connection refused"):
            first.run("true")
        first.start()
        assert first.run("ls /usr/local") == "mine\n"
        assert daemon.exists()
    assert not daemon.exists()
    assert not processes.accepts(first.vars["ansible_port"], first.address)


@needs(ssh.why_not())
def test_a_lab_is_reached_over_ssh(tmp_path):
    with Lab(tmp_path).up(nodes=1, start=False) as lab, ssh.ssh_hosts(lab, user="labadmin"):
        listing = ansible(lab.inventory, "--become", "-a", "ls /usr/local/corex/lib/python3/dist-packages")
    assert "vllm-0.6.3+corex.3.2.3.dist-info" in listing


@needs(haproxy.why_not())
def test_load_through_haproxy_tells_complete_cut_and_failed_streams(tmp_path):
    with Lab(tmp_path).up(nodes=1, cache_flags=()) as lab, haproxy.haproxy({"node1": lab["node1"].port}) as balancer:
        with load(balancer.port) as tally:
            processes.wait_until(lambda: tally.complete >= 3 or tally.errors, "three streams")
        assert tally.errors == []
        assert balancer.servers()["node1"]["status"].startswith("UP")

        with load(balancer.port, clients=1, tokens=2000) as tally:
            begun = int(balancer.servers()["node1"]["hrsp_2xx"])
            processes.wait_until(lambda: lab["node1"].log.read_text().count("POST /v1") > begun, "a stream to begin")
            lab["node1"].stop()
            processes.wait_until(lambda: tally.failed, "a refused request")
        assert (tally.complete, tally.cut) == (0, 1)
    assert not processes.accepts(balancer.port)


def serves(port):
    """Whether a server without the cache flags completes a stream."""
    with load(port, clients=1, limit=1) as tally:
        pass
    return tally.complete


@pytest.mark.parametrize(
    "start_engine",
    [
        pytest.param(containers.podman, marks=needs(containers.why_not_podman())),
        pytest.param(containers.docker, marks=needs(containers.why_not_docker())),
    ],
)
def test_vllm_serves_in_a_container(start_engine):
    port = processes.free_port()
    with start_engine() as engine:
        engine.start("server", image.command(port, flags=()))
        processes.wait_until(lambda: processes.accepts(port), "the server", 120)
        assert serves(port)
    assert not processes.accepts(port)


@needs(containers.why_not_systemd())
def test_systemd_runs_vllm_on_a_host_reached_by_ssh(tmp_path):
    with containers.systemd_host() as host:
        assert "systemd" in ansible(ssh.write_inventory(tmp_path / "hosts.json", [host]), "-a", "cat /proc/1/comm")
        environment = [f"--setenv={name}={value}" for name, value in host.vars["bi100_env"].items()]
        host.run(shlex.join(["systemd-run", *environment, *image.command(host.port, flags=())]))
        processes.wait_until(lambda: processes.accepts(host.port), "the server", 120)
        assert serves(host.port)
    assert not processes.accepts(host.port)
