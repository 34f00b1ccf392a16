"""A plan in words, and whether it still holds when it is carried out."""

import copy
import json

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import report, review
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import approval, waves
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.floors import Floor

from tests.support import reports


def planned(*names, was="0.6.3+corex.3.2.3", version="0.6.3+corex.3.2.3"):
    node = {key: reports.kept()["nodes"]["node1"][key] for key in ("generation", "patches", "plan")}
    node["installs"] = {"vllm": {"path": "/vllm", "was": was, "version": version}}
    node["plan"] |= {
        "patches": {},
        "changes": {"added": ["new"], "removed": ["a", "b", "c", "d", "e"], "changed": []},
        "settings": [{"name": "--max-num-seqs", "old": "8", "new": "4"}, {"name": "--x", "old": None, "new": True}],
        "basis": {"inputs": {"bi100_soak": "1"}, "patches": {"new": "1"}, "running": "1", "wanted": "1"},
    }
    hosts = [reports.host(name, copy.deepcopy(node)) for name in names]
    return json.loads(json.dumps(report.of_hosts("run", 0, hosts, [[name] for name in names], check_mode=True)))


def test_alike_nodes_share_their_words():
    plan = planned("a", "b", "c")
    plan["nodes"]["a"]["plan"]["pending"] = False
    (names, sentences), unchanged = review.groups(plan)
    assert (names, unchanged) == (["b", "c"], (["a"], ["Nothing changes, and it doesn't restart."]))
    assert sentences[0].startswith("Restarts, because")
    assert {"Patches added: new", "Patches removed: a, b, c, d, e", "--max-num-seqs: 8 → 4", "--x: not set → set"} <= {
        *sentences
    }


def test_an_engine_that_stays_is_no_change():
    assert not [sentence for sentence in review.groups(planned("a"))[0][1] if "0.6.3" in sentence]


@pytest.mark.parametrize(
    ("was", "version", "warns"),
    [
        ("0.6.3+corex.3.2.3", "0.6.3.post1", True),
        ("0.6.3+corex.3.2.3", "0.6.3+cu118", True),
        ("0.6.3+corex.3.2.3", "0.7.3+corex.4.1", False),
        ("0.6.3", "0.6.3.post1", False),
    ],
)
def test_losing_the_vendors_build_is_warned_of(was, version, warns):
    sentences = review.groups(planned("a", was=was, version=version))[0][1]
    assert f"Engine: vllm {was} → {version}" in sentences
    assert sentences[-1].startswith("Warning") == warns


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("plan basis inputs bi100_soak", "2", "b: bi100_soak changed"),
        ("plan basis inputs bi100_waves", "2", "b: bi100_waves changed"),
        ("plan basis patches new", "2", "b: the patch new changed"),
        ("plan basis running", "2", "b: its server was started with other settings"),
        ("plan basis wanted", "2", "b: the release that it would get is another"),
        ("plan previous_generation", "abc", "to abc"),
        ("plan lost", ["vllm/x.py"], "b: vllm/x.py changed on the node"),
        ("plan settings", [], "b: --max-num-seqs, --x would change otherwise"),
        ("plan reasons", ["no server runs"], "b: its state changed: no server runs"),
        ("balancer", {"states": {"llm": "maint"}}, "b: its state in the balancer changed"),
        ("maintenance", {"reason": "a fan"}, "b: it went into maintenance"),
    ],
)
def test_a_change_since_the_plan_is_named(path, value, words):
    now = place = planned("a", "b")
    *above, last = ["nodes", "b", *path.split()]
    for key in above:
        place = place[key]
    place[last] = value
    with pytest.raises(Refusal, match=words):
        approval.check(planned("a", "b"), now)


@pytest.mark.parametrize(
    ("now", "words"),
    [
        (planned("a", "c"), "c joined the run; b left the run"),
        (planned("b", "a"), "the waves are others"),
        ({**planned("a", "b"), "job": "rollback"}, "from rollout to rollback"),
    ],
)
def test_another_run_is_named(now, words):
    with pytest.raises(Refusal, match=words):
        approval.check(planned("a", "b"), now)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_holds_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "plan.json").write_text(json.dumps(planned("a"), indent=1), encoding, newline="\r\n")
    assert approval.check(approval.read(tmp_path / "plan.json"), planned("a")) is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<!doctype html>", "isn't JSON"),
        ("[" * 99_999, "isn't JSON"),
        ("[]", "not the report of a plan"),
        (json.dumps(reports.kept()), "not the report of a plan"),
        (json.dumps({**reports.kept(), "check_mode": True}), "made by an earlier release"),
    ],
    ids=["page", "deep", "list", "rollout", "old"],
)
def test_a_file_that_is_no_plan_is_refused(tmp_path, text, words):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(Refusal, match=words):
        approval.check(approval.read(tmp_path / "plan.json"), planned("node1"))


def test_nodes_that_go_into_maintenance_count_against_the_floor_together():
    members = [waves.Member(name, pending=name != "c", serving=True, leaves=name != "c") for name in "abc"]
    assert waves.divide(members, ["1"], [Floor(1, frozenset("abc"))]) == [["a"], ["b"]]
    with pytest.raises(Refusal, match="Taking out b"):
        waves.divide(members, ["1"], [Floor(2, frozenset("abc"))])
