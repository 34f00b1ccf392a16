"""Stand-in servers behind a real HAProxy."""

import pytest

from lab import haproxy, processes
from tests.support.playbook import play

pytestmark = pytest.mark.skipif(bool(haproxy.why_not()), reason="needs HAProxy")


def test_the_balancers_host_needs_no_container_engine(tmp_path):
    """The task has the node's settings, and runs elsewhere. It also uses the module's first name."""
    (tmp_path / "hosts.ini").write_text("[inference]\na bi100_container=vllm\n")
    (tmp_path / "drain.yml").write_text(
        "- hosts: inference\n  gather_facts: false\n  environment: {PATH: /nowhere}\n"
        "  tasks: [{bi100.fleet.haproxy: {state: drained}, delegate_to: localhost}]\n"
    )
    with haproxy.haproxy({"a": processes.free_port()}) as balancer:
        play(tmp_path / "drain.yml", tmp_path / "hosts.ini", bi100_haproxy_socket=balancer.socket).passed()
        assert balancer.servers()["a"]["status"] == "MAINT"
