"""compare.yml on a simulated fleet, which itself checks that no candidate ever has traffic."""

import itertools
import json
import re

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._measuring import privacy
from ansible_collections.bi100.fleet.plugins.plugin_utils._actions import origin

from tests.support.simulated_fleet import (
    DIES_AT_WORK,
    FAILS_AT_WORK,
    FAILS_PROMPTS,
    FOUND,
    SLOW,
    WONT_START,
    WRONG,
    Killed,
)


def with_a_candidate(simulate, *installs, **options):
    """Release 2 serves, and the inventory has 3."""
    fleet = simulate(*installs or ("a", "b"), **options)
    fleet.want("2")
    assert fleet.play("site").passed
    fleet.want("3")
    return fleet


def assert_as_it_was(fleet):
    assert (set(fleet.serves().values()), fleet.with_traffic()) == ({"2"}, set(fleet.hosts))
    assert not fleet.progress("a")["step"]


@pytest.mark.parametrize("balancer", ["haproxy", "hooks"])
def test_each_turn_has_a_fresh_server_and_the_node_returns_as_it_was(simulate, monkeypatch, balancer):
    fleet = with_a_candidate(simulate, balancer=balancer)
    kept, pids = fleet.kept_releases("a"), fleet.pids()
    run = fleet.play("compare", "a", bi100_compare_rounds=2, bi100_soak=600)
    assert (run.passed, run.outcomes) == (True, {"a": "compared"}), run.said
    assert "".join(release for release, _ in fleet.measured) == "23232"
    assert len({pids["a"], *(pid for _, pid in fleet.measured)}) == 6
    assert_as_it_was(fleet)
    assert (fleet.kept_releases("a"), fleet.pids()["b"]) == (kept, pids["b"])

    monkeypatch.setattr(origin, "of_this_run", lambda *_: {"command": {"options": []}})
    assert fleet.play("history").passed
    newest = json.loads((fleet.reports / "history.json").read_text())["runs"][0]
    assert newest["comparisons"]["a"]["summary"].startswith("First token unchanged (within 1%); decode unchanged")
    assert newest["comparisons"]["a"]["summary"] in fleet.said[-2]
    assert fleet.play("rollback").passed  # a comparison is no rollout, so this undoes the one before
    assert set(fleet.serves().values()) == {FOUND}


def test_a_node_that_no_rollout_has_touched_is_compared_as_it_was_found(simulate):
    fleet = simulate("a")
    fleet.want("2")
    assert fleet.play("compare").passed
    assert ([release for release, _ in fleet.measured], fleet.serves()) == ([FOUND, "2", FOUND], {"a": FOUND})


@pytest.mark.parametrize("fault", [WONT_START, WRONG, FAILS_PROMPTS, DIES_AT_WORK])
def test_a_candidate_that_fails_is_reported_with_the_reason(simulate, fault):
    fleet = with_a_candidate(simulate)
    fleet.spoil("a", "3", fault)
    run = fleet.play("compare", "a")
    reason = {WONT_START: "exited while starting", DIES_AT_WORK: "stopped answering"}.get(fault, "answered wrongly")
    assert (run.passed, run.outcomes, reason in run.said) == (False, {"a": "rolled_back"}, True)
    assert_as_it_was(fleet)


def test_a_workload_of_which_nothing_is_answered_fails_after_the_first_turn(simulate):
    fleet = with_a_candidate(simulate)
    fleet.spoil("a", "2", FAILS_AT_WORK)
    run = fleet.play("compare", "a")
    assert (run.passed, len(fleet.measured), "answered no request" in run.said) == (False, 1, True)
    assert_as_it_was(fleet)


def test_a_running_release_that_the_workload_kills_is_started_again(simulate):
    fleet = with_a_candidate(simulate)
    fleet.spoil("a", "2", DIES_AT_WORK)
    assert fleet.play("compare", "a").outcomes == {"a": "rolled_back"}
    assert_as_it_was(fleet)


@pytest.mark.parametrize(
    ("required", "passes"), [("{decode: 1.05}", False), ({"decode": 1.3, "answers": "same"}, True)]
)
def test_the_exit_status_follows_the_requirement(simulate, required, passes):
    fleet = with_a_candidate(simulate)
    fleet.spoil("a", "3", SLOW)
    run = fleet.play("compare", "a", bi100_compare_require=required)
    node = run.report["nodes"]["a"]
    assert (run.passed, node["code"], node["out_of_service"]) == (passes, None if passes else "not_as_required", False)
    assert "decode 17% slower" in node["comparison"]["summary"]
    assert_as_it_was(fleet)


@pytest.mark.parametrize(("trouble", "stride"), [(Killed, 2), (OSError, 5)])  # a step has several ticks
def test_a_comparison_that_ends_at_any_step_is_set_right_by_the_next_run(simulate, trouble, stride):
    fleet = with_a_candidate(simulate, "a")
    kept = fleet.kept_releases("a")
    for ticks, job in zip(itertools.count(1, stride), itertools.cycle(["restart", "site"] * 3 + ["compare"])):
        fleet.want("3")
        fleet.play("compare", kill_after=ticks, by=trouble)
        if not fleet.was_hit:
            break
        fleet.want("2")
        run = fleet.play(job)
        assert run.passed, (ticks, job, run.said)
        assert (fleet.serves(), fleet.with_traffic()) == ({"a": "2"}, {"a"}), (ticks, job)
        assert fleet.kept_releases("a")["undo_of"] == kept["undo_of"]
    assert ticks > 60


def refusal(fleet, limit="a", **settings):
    pids = fleet.pids()
    run = fleet.play("compare", limit, **settings)
    assert (run.passed, fleet.pids()) == (False, pids)
    assert not any(node["out_of_service"] for node in run.report["nodes"].values())
    return run.said


def test_what_can_be_foreseen_is_refused_before_any_drain(simulate, tmp_path, monkeypatch):
    fleet = with_a_candidate(simulate, "a", "bc")
    workload = tmp_path / "requests.jsonl"
    workload.write_text('{"prompt": "private"}\n{"prompt": "private"\n')
    assert "--limit" in refusal(fleet, "abc")
    assert "fewer than" in refusal(fleet, bi100_min_serving=3)
    assert "under another server" in refusal(fleet, "b")
    assert "requests.jsonl:2" in refusal(fleet, bi100_workload=str(workload))
    assert "bi100_workload is empty" in refusal(fleet, bi100_workload="")
    assert "bi100_compare_rounds" in refusal(fleet, bi100_compare_rounds=0)
    assert "The nearest is decode" in refusal(fleet, bi100_compare_require={"decod": 1.05})

    workload.write_text('{"prompt": "private"}\n')
    fleet.hosts["a"]["bi100_service_command"].insert(-2, "--enable-log-requests")
    monkeypatch.setattr(privacy, "can_erase", lambda server: False)
    assert "Remove --enable-log-requests from the server's command" in refusal(fleet, bi100_workload=str(workload))

    fleet.crash("a")
    assert "doesn't run its last good release" in refusal(fleet)
    assert not fleet.measured


def test_a_plan_gives_an_estimate_and_names_what_the_budget_leaves_out(simulate):
    fleet = with_a_candidate(simulate)
    models = json.dumps({"data": [{"id": "toy", "max_model_len": 262_144}]}).encode()
    fleet.machine._lines = lambda port: (200, [(0, models)])
    pids = fleet.pids()
    notes = " ".join(fleet.play("compare", "a", check=True).report["nodes"]["a"]["plan"]["notes"])
    assert re.search(r"is expected to take [34]\d min", notes) and "no time for the prompt of 262,088 tokens." in notes
    assert (fleet.pids(), fleet.measured, "with itself" in notes) == (pids, [], False)
    fleet.want("2")
    notes = " ".join(fleet.play("compare", "a", check=True).report["nodes"]["a"]["plan"]["notes"])
    assert "compared with itself" in notes


def test_the_canarys_gate_replays_a_sample_of_the_workload(simulate, tmp_path):
    fleet = with_a_candidate(simulate)
    workload = tmp_path / "requests.jsonl"
    fleet.common["bi100_workload"] = str(workload)

    def roll(release, faults, **settings):
        """The canary's outcome, and that of its check."""
        fleet.want(release)
        fleet.faults = {(fleet.ports["a"], spoilt): fault for spoilt, fault in faults.items()}
        node = fleet.play("site", **settings).report["nodes"]["a"]
        return node["outcome"], *(check["outcome"] for check in node.get("gate", ()) if check["name"] == "workload")

    assert roll("3", {}) == ("refused",)
    workload.write_text('{"prompt": "private"}\n' * 100)
    assert roll("3", {"3": FAILS_AT_WORK}) == ("rolled_back", "failed")
    assert roll("3", {"3": DIES_AT_WORK}) == ("rolled_back",)
    assert_as_it_was(fleet)
    fleet.measured.clear()
    assert roll("3", {}) == ("upgraded", "passed")
    assert [release for release, _ in fleet.measured] == ["2", "3"]  # and none on the later node
    assert roll("4", {"4": FAILS_AT_WORK}, bi100_accept="workload") == ("upgraded", "not_judged")
    assert roll("5", {"4": DIES_AT_WORK, "5": DIES_AT_WORK}) == ("upgraded", "not_judged")
