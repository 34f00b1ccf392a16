"""What smoke must catch, and the benchmark, on one real server."""

import http.server
import json
import threading
from xml.etree import ElementTree

import pytest

from lab.fleet import Lab
from tests.support.fleet import FAULTS, QUICK, add_flags, configure, contents, set_fault
from tests.support.playbook import play

KEY = "sk-lab-7f3a9c1e"


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """A node as it is found, with its key on the command line, and what smoke.yml made of it."""
    with Lab(tmp_path_factory.mktemp("lab")).up(nodes=1, flags=["--api-key", KEY]) as lab:
        node = lab["node1"]
        pids = node.pids()
        run = play("smoke", lab.inventory)
        yield lab, run, node.pids() == pids and node.healthy(), node.log.read_text()


@pytest.fixture(scope="module")
def deployed(found):
    lab = found[0]
    configure(lab, **QUICK, bi100_patch_dirs=[FAULTS], bi100_profile=True)
    return lab, play("site", lab.inventory, "-vvv", "--diff").passed()


@pytest.fixture
def lab(deployed):
    """The node serves its release, whatever an earlier test did to it."""
    lab = deployed[0]
    if not lab["node1"].healthy():
        lab["node1"].stop()
        play("site", lab.inventory).passed()
    yield lab
    set_fault(lab["node1"], "")


def test_an_unpatched_vendor_tree_is_sent_nothing_that_would_kill_it(found):
    _, run, survived, log = found
    assert run.passed().nodes["node1"]["prefill"]["path"] == "unknown"
    assert survived
    assert "/v1/models" in log
    assert "/v1/completions" not in log


def test_the_verdict_comes_from_a_request_that_read_the_cache(deployed):
    node = deployed[1].nodes["node1"]
    assert (node["outcome"], node["prefill"]["path"]) == ("upgraded", "fallback")
    assert node["prefill"]["ranks"][0]["cached_calls"]["safe"] > 0
    assert node["prefill"]["ranks"][0]["generation"] == node["generation"]
    assert node["smoke"]["timers"]["xformers.paged_prefill"]["count"] > 0


def test_the_key_shows_in_no_output_report_or_command_line(lab, deployed):
    run = deployed[1]
    assert KEY not in run.output
    assert not [path for path in run.reports.iterdir() if KEY in path.read_text()]
    for pid in lab["node1"].pids():
        with open(f"/proc/{pid}/cmdline") as command:
            assert KEY not in command.read()
    assert lab["node1"].request("/v1/models")[0] == 401


def test_a_second_run_changes_nothing_and_ignores_http_proxy(lab):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def handle(self):
            visits.append(self.client_address)

    visits, pids = [], lab["node1"].pids()
    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            env = {"http_proxy": f"http://127.0.0.1:{proxy.server_port}", "no_proxy": ""}
            run = play("site", lab.inventory, env=env).passed()
        finally:
            proxy.shutdown()
    assert "changed=0" in run.output
    assert (run.outcomes, run.nodes["node1"]["prefill"]["path"]) == ({"node1": "unchanged"}, "fallback")
    assert (visits, lab["node1"].pids()) == ([], pids)


def test_a_benchmark_writes_its_figures_and_leaves_the_node_as_it_was(lab):
    verdicts = lab["node1"].folder / "state/runtime/verdicts"
    before, pids = contents(verdicts), lab["node1"].pids()
    run = play("benchmark", lab.inventory, bi100_benchmark_budget=2).passed()
    assert (run.outcomes, run.nodes["node1"]["prefill"]["path"]) == ({"node1": "unchanged"}, "fallback")
    assert contents(verdicts) == before
    assert lab["node1"].healthy() and not set(pids) & set(lab["node1"].pids())
    figures, plot, table = sorted(run.reports.glob("benchmark-*"))
    timed = {(each["work"], each["kernel"]) for each in json.loads(figures.read_text())["measurements"] if each["ms"]}
    assert ("prefill", "safe") in timed and "decode" in dict(timed)
    assert table.read_text().strip() in run.output
    assert "safe" in ElementTree.parse(plot).getroot().itertext()


def test_a_wrong_key_fails_at_once_as_a_settings_error(lab):
    pids = lab["node1"].pids()
    run = play("smoke", lab.inventory, "-vvv", bi100_api_key="sk-wrong-key").failed()
    assert "bi100_api_key" in run.nodes["node1"]["message"]
    assert "sk-wrong-key" not in run.output
    assert lab["node1"].pids() == pids


def test_a_path_other_than_the_demanded_one_fails(lab):
    run = play("smoke", lab.inventory, bi100_expect_path="triton").failed()
    assert "the path is fallback" in run.nodes["node1"]["message"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("stall", "no answer within 2 s"),
        ("noise", "two answers"),
        ("die_on_repeat", "/v1/completions"),
    ],
)
def test_smoke_fails_although_health_is_200(lab, fault, message):
    set_fault(lab["node1"], fault)
    assert lab["node1"].healthy()
    deadlines = {"bi100_request_timeout": 1, "bi100_compile_timeout": 1} if fault == "stall" else {}
    run = play("smoke", lab.inventory, **deadlines).failed()
    assert run.outcomes == {"node1": "failed"}
    assert message in run.nodes["node1"]["message"]
    assert KEY not in run.output


def test_a_server_started_by_hand_whose_completions_fail(deployed):
    lab, node = deployed[0], deployed[0]["node1"]
    node.stop()
    command = node.vars["bi100_service_command"]
    add_flags(node, "--guided-decoding-backend", "outlines")  # not installed: every request gets 500
    try:
        node.start()
        assert node.healthy()
        assert "status 500" in play("smoke", lab.inventory).failed().nodes["node1"]["message"]
    finally:
        node.vars["bi100_service_command"] = command
        node.stop()
