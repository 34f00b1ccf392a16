"""Three serving nodes behind HAProxy, under constant streaming load, from the first rollout to a rollback."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from lab.fleet import CACHE_FLAGS
from lab.load import load
from tests.support.fleet import LEAN, add_flags, configure, contents, count_starts, starts
from tests.support.playbook import play

NAMES = ["node1", "node2", "node3"]
BREAKS_LONG_REQUESTS = """
package: vllm
edits:
  - file: vllm/attention/backends/xformers.py
    in: XFormersImpl.forward
    calls: PagedAttention.forward_prefix
    before: assert prefill_meta.context_lens_tensor.max() <= 128, "a long request broke the patch"
"""


def state(lab):
    return SimpleNamespace(
        files={node.name: contents(node.site) for node in lab.nodes},
        pids={node.name: node.pids() for node in lab.nodes},
        commands={node.name: Path(f"/proc/{min(node.pids())}/cmdline").read_bytes() for node in lab.nodes},
        starts={node.name: starts(node) for node in lab.nodes},
        statuses=lab.statuses(),
    )


def under_load(lab, playbook, *arguments, **variables):
    before = state(lab)
    with load(lab.balancer.port, tokens=32, pause=1) as tally:
        run = play(playbook, lab.inventory, *arguments, **variables)
    assert (tally.failed, tally.cut) == (0, 0), tally.errors
    assert tally.complete > 10
    return SimpleNamespace(before=before, run=run, after=state(lab))


@pytest.fixture(scope="module")
def lab(balanced):
    with balanced(3) as lab:
        for node in lab.nodes:
            add_flags(node, *CACHE_FLAGS)
            count_starts(node)
        configure(lab, **LEAN, bi100_min_serving=1, bi100_waves=[1, "100%"])
        yield lab


@pytest.fixture(scope="module")
def broken(lab, tmp_path_factory):
    patches = tmp_path_factory.mktemp("patches")
    (patches / "breaks").mkdir()
    (patches / "breaks/patch.yml").write_text(BREAKS_LONG_REQUESTS)
    return under_load(lab, "site", bi100_patch_dirs=[str(patches)])


@pytest.fixture(scope="module")
def upgraded(lab, broken):
    return under_load(lab, "site", bi100_soak=1)


@pytest.mark.parametrize("command", [["plan"], ["site", "--check", "--diff"]])
def test_the_plan_shows_the_waves_and_touches_nothing(lab, command):
    before = {node.name: contents(node.folder / "state") for node in lab.nodes}, state(lab)
    run = play(command[0], lab.inventory, *command[1:], bi100_triton_block=32).passed()
    assert run.report["waves"] == [["node1"], ["node2", "node3"]]
    assert all(node["plan"]["restart"] and node["plan"]["files"] for node in run.nodes.values())
    assert "0.6.3+corex.3.2.3" in run.output
    assert ("+++ b/vllm/bi100_tiles.py" in run.output) == ("--diff" in command)
    assert ({node.name: contents(node.folder / "state") for node in lab.nodes}, state(lab)) == before


def test_a_first_rollout_that_breaks_long_requests_stops_at_the_canary(broken):
    run, before, after = broken.run.failed(), broken.before, broken.after
    assert run.outcomes == {**dict.fromkeys(NAMES, "not_reached"), "node1": "rolled_back"}
    assert "a long request broke the patch" in run.nodes["node1"]["message"]
    assert run.nodes["node1"]["generation"] == "0"
    assert (after.files, after.commands) == (before.files, before.commands)
    assert after.statuses == dict.fromkeys(NAMES, "UP")
    assert [name for name in NAMES if after.pids[name] != before.pids[name]] == ["node1"]


def test_the_fleet_upgrades_with_one_restart_each_and_one_report(upgraded):
    run, before, after = upgraded.run.passed(), upgraded.before, upgraded.after
    assert run.outcomes == dict.fromkeys(NAMES, "upgraded")
    assert {node["prefill"]["path"] for node in run.nodes.values()} == {"fallback"}
    assert {name: after.starts[name] - before.starts[name] for name in NAMES} == dict.fromkeys(NAMES, 1)
    assert after.statuses == dict.fromkeys(NAMES, "UP")


def test_two_waves_leave_one_report(upgraded):
    runs = [json.loads(path.read_text()) for path in upgraded.run.reports.glob("2*.json")]
    with_upgrades = [run for run in runs if any(node["outcome"] == "upgraded" for node in run["nodes"].values())]
    assert [len(run["waves"]) for run in with_upgrades] == [2]


def test_one_refused_node_keeps_all_from_being_drained(lab, upgraded, tmp_path):
    (tmp_path / "host_vars").mkdir()
    (tmp_path / "host_vars/node3.json").write_text(json.dumps({"bi100_patch_dirs": ["/no/such/folder"]}))
    before = state(lab)
    run = play("site", lab.inventory, "-i", tmp_path, bi100_triton_block=32).failed()
    assert run.outcomes == {**dict.fromkeys(NAMES, "not_reached"), "node3": "refused"}
    assert "bi100_skip_refused" in run.report["halted"]
    assert state(lab) == before


def test_a_rollback_on_request_goes_through_waves_and_only_once(lab, broken, upgraded):
    limit = ["--limit", "node2,node3"]
    back = under_load(lab, "rollback", *limit, bi100_min_serving=0, bi100_waves=[2])
    assert back.run.passed().outcomes == {"node2": "rolled_back", "node3": "rolled_back"}
    for name in ("node2", "node3"):
        assert (back.after.files[name], back.after.commands[name]) == (
            broken.before.files[name],
            broken.before.commands[name],
        )
    assert set(play("rollback", lab.inventory, *limit, bi100_min_serving=0).passed().outcomes.values()) == {"unchanged"}
    assert state(lab) == back.after
