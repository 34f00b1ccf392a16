"""What the report says of a choice of kernels, and how the fleet shares its contests."""

import ast
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._gate import evidence
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import kernels
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import contests

VERDICT = Path(__file__).resolve().parents[2] / "files/patches/prefill_dispatch/bi100_prefill/verdict.py"
MISLEADING = "triton_paged: hung (words that decide nothing)"


def engines_causes():
    """Read from the source, since the controller can't import the engine's code."""
    (enum,) = (node for node in ast.parse(VERDICT.read_text()).body if getattr(node, "name", "") == "Cause")
    return [line.value.value for line in enum.body if isinstance(line, ast.Assign)]


def node_path(*ranks):
    records = [{"rank": number, "kernel": "k", "reason": MISLEADING, **rank} for number, rank in enumerate(ranks)]
    return evidence.summary([evidence.Evidence.load(record) for record in records]).dump()


@pytest.mark.parametrize("cause", engines_causes())
def test_each_cause_has_a_sentence_that_ignores_the_reason(cause):
    sentence = kernels.why(node_path({"path": "fallback", "cause": cause}))
    assert "Triton" in sentence and ("hung" in sentence) == (cause == "hung")


def test_ranks_that_differ_are_explained_by_the_cause_of_one_that_fell_back():
    path = node_path({"path": "triton", "cause": "faster"}, {"path": "fallback", "cause": "failed_serving"})
    assert kernels.why(path) == "The ranks differ. On rank 1, Triton failed while serving, so the fallback serves."


def test_the_figures_come_from_the_details():
    fault = {"kernel": "half", "verdict": "wrong", "reason": "error 2 against float64"}
    details = {"remarks": ["half is 2 times as fast as site"], "elsewhere": {"many": "safe"}, "faults": [fault]}
    assert kernels.figures({"reason": MISLEADING, "details": details}) == (
        "half is 2 times as fast as site.",
        "safe serves batches of prompts.",
        "half gave wrong results: off by up to 2 from an exact reference.",
    )


def test_a_change_of_kernel_is_named_once_with_its_shapes():
    changes = [{"shape_class": name, "old": "site", "new": "half"} for name in ("long", "cold")]
    assert kernels.changes({"prefill_dispatch": {"changes": changes}, "long_decode": {}}) == [
        "The probe chose half in place of site for long prompts, uncached prompts. Greedy answers may differ."
    ]


def contest(winner, entrants="same"):
    return {"entrants": entrants, "outputs": {}, "rankings": {"long": [winner, "safe"]}}


def test_the_fleets_first_contest_stands_until_it_is_forgotten(tmp_path):
    first, other = contest("site"), contest("half", entrants="others")
    contests.gather(tmp_path, "run 1", [first], forget=False)
    assert contests.gather(tmp_path, "run 2", [contest("half"), other], forget=False) == [first, other]
    contests.gather(tmp_path, "run 3", [contest("half")], forget=True)
    assert contests.gather(tmp_path, "run 3", [first], forget=True) == [contest("half")]


def test_the_plan_says_when_a_node_will_follow_the_others(tmp_path):
    assert contests.plan_notes(tmp_path, "run", [contest("site")], will_probe=True) == []
    assert contests.plan_notes(tmp_path, "run", [contest("half")], will_probe=False) == []
    assert "may change" in contests.plan_notes(tmp_path, "run", [contest("half")], will_probe=True)[0]
