"""What goes wrong in the middle of a rollout, on real hosts behind HAProxy."""

import http.client
import json
from contextlib import closing

import pytest

from lab import processes
from lab.fleet import CACHE_FLAGS
from tests.support import playbook
from tests.support.fleet import FAULTS, LEAN, add_flags, configure, set_fault
from tests.support.playbook import Run, play

CHANGE = {"bi100_triton_block": 32}
TWO = ["--limit", "node1,node2"]


@pytest.fixture
def deployed(balanced):
    """Two nodes serve, and node 2 has no request gauges. Node 3 is never reached."""
    with balanced(3, start=False) as lab:
        for node in lab.nodes:
            add_flags(node, *CACHE_FLAGS)
        add_flags(lab["node2"], "--disable-log-stats")
        configure(lab, **LEAN, bi100_patch_dirs=[FAULTS], bi100_waves=[2])
        lab.balancer.ask("set server inference/node1 state maint")
        run = play("site", lab.inventory, *TWO).passed()
        statuses = lab.statuses()
        lab.balancer.ask("set server inference/node1 state ready")
        yield lab, run.nodes["node1"]["generation"], statuses


def test_one_fault_after_another(deployed):
    """They share a fleet, since its real servers take longer to start than all the faults do."""
    lab, generation, statuses = deployed
    assert (statuses["node1"], statuses["node2"]) == ("MAINT", "UP")  # one that was in maintenance stays there
    an_open_stream_halts_the_run_at_the_deadline_even_without_gauges(lab)
    one_node_of_a_wave_fails_its_gate_and_only_it_rolls_back(lab, generation)
    a_node_that_is_lost_in_mid_wave_halts_the_run(lab)
    where_the_rollback_fails_too_the_node_stays_drained_and_comes_first(lab)


def open_stream(lab, name):
    """A request through HAProxy that stays open on that node, for as long as it has the fault `stall`."""
    set_fault(lab[name], "stall")
    others = [other for other, status in lab.statuses().items() if other != name and status == "UP"]
    for other in others:
        lab.balancer.ask(f"set server inference/{other} state drain")
    connection = http.client.HTTPConnection("127.0.0.1", lab.balancer.port, timeout=300)
    body = json.dumps({"model": "llm", "prompt": "Hello", "max_tokens": 4, "ignore_eos": True, "stream": True})
    connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    for other in others:
        lab.balancer.ask(f"set server inference/{other} state ready")
    return closing(connection), response


def an_open_stream_halts_the_run_at_the_deadline_even_without_gauges(lab):
    pids = lab["node2"].pids()
    connection, response = open_stream(lab, "node2")
    with connection:
        assert b"num_requests_running{" not in lab["node2"].request("/metrics")[1]
        run = play("site", lab.inventory, "--limit", "node2", **CHANGE, bi100_drain_timeout=1).failed()
        assert "still open after 1 s" in run.nodes["node2"]["message"]
        assert (lab.statuses()["node2"], lab["node2"].pids()) == ("UP", pids)  # returned while the stream is open
        set_fault(lab["node2"], "")
        assert b'"finish_reason":"length"' in response.read()


def one_node_of_a_wave_fails_its_gate_and_only_it_rolls_back(lab, generation):
    lab["node2"].vars["bi100_service_env"] = {"LAB_FAULT": "skewed"}  # the same wrong numbers, cached or not
    lab.save()
    run = play("site", lab.inventory, **CHANGE).failed()
    del lab["node2"].vars["bi100_service_env"]
    lab.save()
    assert run.outcomes == {"node1": "upgraded", "node2": "rolled_back", "node3": "not_reached"}
    assert "bi100_logprob_tolerance" in run.nodes["node2"]["message"]
    assert run.nodes["node1"]["generation"] != run.nodes["node2"]["generation"] == generation
    assert (lab.statuses()["node1"], lab.statuses()["node2"], lab["node3"].pids()) == ("UP", "UP", [])


def a_node_that_is_lost_in_mid_wave_halts_the_run(lab):
    process = playbook.start("site", lab.inventory, bi100_triton_block=16, bi100_waves=[1])
    processes.wait_until(lambda: lab.statuses()["node1"] == "MAINT", "the drain", 300)
    lab.hosts["node1"].stop()
    output = process.communicate()[0]
    lab.hosts["node1"].start()
    run = Run(process.returncode, output, lab.folder / "reports").failed()
    assert run.outcomes == {"node1": "unreachable", "node2": "not_reached", "node3": "not_reached"}
    assert (lab.statuses()["node1"], lab.statuses()["node2"]) == ("MAINT", "UP")


def where_the_rollback_fails_too_the_node_stays_drained_and_comes_first(lab):
    lab["node3"].vars["bi100_python"] = "/no/such/python"
    lab.save()
    connection, response = open_stream(lab, "node2")
    with connection:
        settings = {"bi100_drain_timeout": 1, "bi100_drain_policy": "cut", "bi100_skip_refused": True}
        deadlines = {"bi100_request_timeout": 1, "bi100_stop_timeout": 1}
        process = playbook.start("site", lab.inventory, "--limit", "node3,node2", **CHANGE, **settings, **deadlines)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()
        set_fault(lab["node2"], "long")  # in the last good release as well
        output = process.communicate()[0]
    run = Run(process.returncode, output, lab.folder / "reports").failed()
    first, second = run.report["attention"]
    assert (first["node"], first["outcome"], second["outcome"]) == ("node2", "failed", "refused")
    assert "out of service" in first["message"]
    assert "rollback failed too" in first["message"]
    assert lab.statuses()["node2"] == "MAINT"


@pytest.mark.parametrize("name", ["site", "patch"])
def test_no_matching_host_is_an_error(tmp_path, name):
    (tmp_path / "hosts.ini").write_text("[web]\nweb1\n[inference]\ngpu1\n")
    assert "No host of the group" in play(name, tmp_path / "hosts.ini", "--limit", "web1").failed().output
