from contextlib import contextmanager

import pytest

from lab import haproxy, processes, ssh
from lab.fleet import Lab
from tests.support.fleet import configure


@pytest.fixture(scope="session")
def balanced(tmp_path_factory):
    """Makes lab nodes that are reached by SSH, behind HAProxy. Unpatched, they answer: no flag reads the cache."""

    @contextmanager
    def make(nodes, **options):
        if reason := ssh.why_not() or haproxy.why_not():
            pytest.skip(reason)
        with (
            Lab(tmp_path_factory.mktemp("lab")).up(nodes, dtype="float32", cache_flags=(), **options) as lab,
            ssh.ssh_hosts(lab, user="deploy") as hosts,
            haproxy.haproxy({node.name: node.port for node in lab.nodes}) as balancer,
        ):
            configure(lab, ansible_become=True, bi100_haproxy_socket=str(balancer.socket))
            lab.hosts, lab.balancer = {host.name: host for host in hosts}, balancer
            lab.statuses = lambda: {name: row["status"] for name, row in balancer.servers().items()}
            if options.get("start", True):
                processes.wait_until(lambda: set(lab.statuses().values()) == {"UP"}, "HAProxy to see the nodes")
            yield lab

    return make
