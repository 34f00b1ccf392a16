"""How answers and evidence are judged."""

import json
import os
from dataclasses import replace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._gate import answers, checks, evidence
from ansible_collections.bi100.fleet.plugins.module_utils._gate.evidence import Evidence, Prefill
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import (
    Failed,
    GateSettings,
    Observed,
    SmokeRecord,
)
from ansible_collections.bi100.fleet.plugins.module_utils._probing.verdicts import Runtime


def step(**top):
    token = max(top, key=top.get)
    return {"token": token, "logprob": top[token], "top": top}


def record(rank=0, cached=5, **more):
    fields = {"world_size": 1, "generation": "g", "path": "triton", "kernel": "k", "reason": "ok"}
    return {**fields, "rank": rank, "cached_calls": {"k": cached}, **more}


@pytest.mark.parametrize("number", [float("nan"), float("-inf"), -9999.0, 0.5, None])
def test_status_200_with_impossible_numbers_fails(number):
    scores = {"tokens": ["a"], "token_logprobs": [number], "top_logprobs": [{"a": number}]}
    with pytest.raises(Failure, match="can't be right"):
        answers.parse({"choices": [{"logprobs": scores}]})


@pytest.mark.parametrize("completion", [{}, {"choices": []}, {"choices": [{"logprobs": None}]}, "ok"])
def test_status_200_without_tokens_fails(completion):
    with pytest.raises(Failure, match="without tokens"):
        answers.parse(completion)


def test_answers_that_part_at_a_near_tie_are_close():
    one, two = [step(a=-1.0, b=-1.01), step(x=-0.1)], [step(a=-1.02, b=-1.0), step(y=-5.0)]
    assert answers.distance(one, two) == pytest.approx(0.02)
    assert answers.distance([step(a=-0.1, b=-3.0)], [step(c=-0.1, d=-4.0)]) == pytest.approx(3.9)


GOOD = SmokeRecord("llm", 10, 101, "m", [step(a=-1.0)])
TRITON = Prefill(path="triton")


@pytest.mark.parametrize(
    ("observed", "failing"),
    [
        (Observed(replace(GOOD, first_token_s=19), TRITON, (GOOD.answer, GOOD.answer), True), []),
        (Observed(SmokeRecord("llm", 99, 101, "another", [step(b=-9.0)]), TRITON), []),
        (Observed(replace(GOOD, first_token_s=21), TRITON), ["first_token"]),
        (Observed(replace(GOOD, answer=[step(a=-1.3)]), TRITON), ["baseline"]),
        (Observed(GOOD, TRITON, (GOOD.answer, [step(a=-1.3)])), ["cached"]),
        (Observed(GOOD, Prefill(path="fallback")), ["expected_path"]),
        (Observed(GOOD, dispatches=True), ["evidence", "expected_path"]),
    ],
)
def test_each_check_fails_for_its_own_fault(observed, failing):
    given = observed, GOOD, GateSettings("triton", 300, 300, 0.25, 2)
    assert [check.__name__ for check in checks.CHECKS if isinstance(check(*given), Failed)] == failing


@pytest.mark.parametrize(
    ("before", "after", "ranks", "path"),
    [
        ([], [record()], 1, "triton"),
        ([record()], [record()], 1, "unknown"),
        ([], [record()], 2, "unknown"),
        ([], [record(world_size=2)], 1, "unknown"),
        ([], [record(generation="older")], 1, "unknown"),
        ([], [record(), record(1, path="fallback")], 2, "mixed"),
    ],
)
def test_the_path_needs_fresh_evidence_from_every_rank(before, after, ranks, path):
    before, after = ([Evidence(**each) for each in records] for records in (before, after))
    assert evidence.prefill(before, after, ranks, "g").path == path


@pytest.mark.parametrize(
    ("earlier", "boot", "count"), [(0, procs.boot_id(), 1), (1, procs.boot_id(), 0), (0, "old", 0)]
)
def test_evidence_of_an_earlier_boot_or_a_reused_process_id_is_ignored(tmp_path, earlier, boot, count):
    me = procs.find(os.getpid())
    (tmp_path / "evidence").mkdir()
    (tmp_path / f"evidence/{me.pid}-{me.start - earlier}.json").write_text(json.dumps(record(boot_id=boot)))
    assert len(Runtime(tmp_path).evidence([me])) == count
