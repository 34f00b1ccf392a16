"""The SSH hosts and the load do what other tests rely on, and are gone afterwards."""

import pwd
import subprocess
import sys
from pathlib import Path

import pytest

from lab import haproxy, processes, ssh
from lab.cache import ROOT
from lab.fleet import Lab
from lab.load import load


def needs(reason):
    return pytest.mark.skipif(bool(reason), reason=reason or "")


def test_a_port_on_which_nothing_listens_yet_is_given_to_no_other_process():
    port = processes.free_port()
    script = f"from lab import processes; processes.PORTS = [{port}]; processes.free_port()"
    other = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert processes.can_bind(port)
    assert "StopIteration" in other.stderr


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


@needs(haproxy.why_not())
def test_no_reload_of_haproxy_is_lost_however_soon_it_comes():
    with haproxy.haproxy({"node1": processes.free_port()}) as balancer:
        for _ in range(5):
            balancer.ask("set server inference/node1 state maint")
            balancer.reload()
            assert balancer.servers()["node1"]["status"] != "MAINT"


@needs(haproxy.why_not())
def test_load_through_haproxy_tells_complete_cut_and_failed_streams(tmp_path):
    with Lab(tmp_path).up(nodes=1, cache_flags=()) as lab, haproxy.haproxy({"node1": lab["node1"].port}) as balancer:
        with load(balancer.port) as tally:
            processes.wait_until(lambda: tally.complete >= 3 or tally.errors, "three streams")
        assert tally.errors == []
        assert tally.connections < tally.complete
        assert balancer.servers()["node1"]["status"].startswith("UP")

        with load(balancer.port, clients=1, tokens=2000) as tally:
            processes.wait_until(lambda: tally.begun, "a stream to begin")
            lab["node1"].stop()
            processes.wait_until(lambda: tally.failed, "a refused request")
        assert (tally.complete, tally.cut) == (0, 1)
    assert not processes.accepts(balancer.port)
