"""A host as release ec784d6 left it, opened by today's playbooks."""

import json
import re
import shutil
from contextlib import closing
from http.client import HTTPConnection

import pytest

from lab import haproxy, node
from tests.support import toy
from tests.support.fleet import contents, role_playbook

SERVER = "state/servers/node1"


def read(path):
    return json.loads(path.read_text())


def served_limit():
    """The toy's LIMIT, as it was when the server started."""
    with closing(HTTPConnection("127.0.0.1", 8000)) as connection:
        connection.request("GET", "/")
        return int(json.load(connection.getresponse())["choices"][0]["text"])


def fields(value, above=""):
    """The dotted names of all that a report holds."""
    if isinstance(value, list):
        return {above, *(name for each in value for name in fields(each, above))}
    inner = value.items() if isinstance(value, dict) else ()
    return {above, *(name for key, each in inner for name in fields(each, f"{above}.{key}"))}


def test_a_settled_node_needs_nothing_and_goes_back_through_its_releases(machine):
    folder = machine.thaw("settled")
    shutil.copy(machine.frozen / "wedged/reports/hung.json", folder / "reports")
    machine.revive()
    server, files = read(folder / SERVER / "running.json")["server"], contents(folder / "site")
    then = read(folder / "reports/latest.json")["nodes"]["node1"]

    run = machine.play("site").passed()
    assert (run.outcomes, run.nodes["node1"]["plan"]["reasons"]) == ({"node1": "unchanged"}, [])
    assert "changed=0" in run.output
    assert "hung the Toy card" in run.output  # which only the report folder knows
    assert (run.nodes["node1"]["generation"], run.nodes["node1"]["checks"]) == (then["generation"], then["checks"])
    assert (read(folder / SERVER / "running.json")["server"], contents(folder / "site")) == (server, files)

    audited = fields(read(folder / "reports/audit.json"))
    machine.play("audit").passed()
    assert audited <= fields(read(folder / "reports/audit.json"))

    assert "bi100_rollback_to" in machine.play("rollback").failed().nodes["node1"]["message"]  # it left no id
    back = machine.play("rollback", bi100_rollback_to=then["plan"]["previous_generation"]).passed().nodes["node1"]
    assert (back["outcome"], back["generation"]) == ("rolled_back", then["plan"]["previous_generation"])
    assert served_limit() == 2
    assert "TOY_MOOD" not in read(folder / SERVER / "running.json")["launch"]["env"]

    machine.play("patch", bi100_patches=None, bi100_patch_state="absent").passed()
    assert {path: (folder / "site" / path).read_bytes() for path in toy.FILES} == toy.FILES
    zero = machine.play("rollback", "--check", bi100_rollback_to="0").passed().nodes["node1"]["plan"]
    assert (zero["generation"], zero["files"]) == ("0", [])
    assert b"EDITED" in next(folder.glob("state/hand-edits/*/vllm/core.py")).read_bytes()


def test_an_interrupted_rollout_keeps_its_lock_and_then_resumes(machine):
    if reason := haproxy.why_not():
        pytest.skip(reason)
    folder = machine.thaw("interrupted")
    holder = read(folder / SERVER / "lock/holder.json")
    assert holder["run"] in machine.play("site").failed().report["halted"]

    with haproxy.haproxy({"node1": 8000}) as balancer:
        balancer.ask("set server inference/node1 state maint")  # as that rollout left it
        run = machine.play("site", bi100_unlock=True, bi100_haproxy_socket=balancer.socket).passed()
        assert balancer.servers()["node1"]["status"].startswith("UP")
    assert (run.outcomes, served_limit()) == ({"node1": "upgraded"}, 4)
    assert not (folder / "state/journal.json").exists()
    assert fields(read(machine.frozen / "settled/reports/latest.json")) <= fields(run.report)


def test_a_wedged_card_is_still_refused(machine):
    machine.thaw("wedged")
    assert "The card driver is wedged" in machine.play("plan").failed().nodes["node1"]["message"]


def test_a_kernel_that_took_the_node_down_is_not_launched_again(machine):
    folder = machine.thaw("probing", rebooted=True)
    machine.play(role_playbook(folder, "probe")).passed()
    kernel = read(folder / "state/runtime/verdicts/000000000063.json")
    assert (kernel["kernel"], kernel["verdict"]) == ("limit_99", "hung")
    assert "went down" in kernel["reason"]


def test_the_stored_patches_of_a_real_node_go_back_onto_a_reinstalled_vllm(machine):
    """Reinstalled, since the frozen state has none of vLLM's own files."""
    folder = machine.thaw("host", "host")
    node.install(folder / "node1")
    (folder / "node1/home").mkdir()
    (folder / "state").rename(folder / "node1/state")
    then = read(folder / "reports/audit.json")["nodes"]["node1"]

    machine.play("audit", bi100_metrics_file=folder / "fleet.prom").failed()
    now = read(folder / "reports/audit.json")["nodes"]["node1"]
    assert {finding["kind"] for finding in now["findings"]} == {"lost", "not_serving"}
    assert (now["generation"], now["checks"]) == (then["generation"], then["checks"])
    old, new = ({*re.findall(r"# TYPE .*", (at / "fleet.prom").read_text())} for at in (folder / "reports", folder))
    assert old <= new

    before = read(folder / "node1" / SERVER / "releases.json")["undo"]["generation"]
    run = machine.play("rollback", "--check", "--diff", bi100_rollback_to=before).passed()
    assert run.nodes["node1"]["plan"]["patches"].keys() == then["patches"].keys()
    assert "+POLICY = 'fallback'" in run.output
