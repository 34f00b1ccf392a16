"""The survey from the first request to the verdict, on a stand-in for an engine."""

import json
import os
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._gate import (
    acceptance,
    cpu,
    judging,
    rows,
    safety,
    watch,
    weights,
)
from ansible_collections.bi100.fleet.plugins.module_utils._gate.cpu import CpuTime
from ansible_collections.bi100.fleet.plugins.module_utils._gate.judging import When
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import Baseline, GateSettings
from ansible_collections.bi100.fleet.plugins.module_utils._gate.requests import Scope
from ansible_collections.bi100.fleet.plugins.module_utils._image import questions as pod
from ansible_collections.bi100.fleet.plugins.module_utils._image.standing import GateRecord
from ansible_collections.bi100.fleet.plugins.module_utils._serving.client import Client
from ansible_collections.bi100.fleet.plugins.module_utils._serving.facts import Facts, Shapes
from ansible_collections.bi100.fleet.plugins.module_utils._serving.options import Options
from ansible_collections.bi100.fleet.plugins.module_utils._steps import foretelling, offers, old_release
from ansible_collections.bi100.fleet.plugins.module_utils._steps.gate_session import GateSession

from tests.support.model_server import END, serving

SETTINGS = GateSettings("any", 60, 60, 0.25, 1e6, 1e6, 320, False, [])
NOTHING = Baseline()


@pytest.fixture(scope="module", autouse=True)
def known_engine():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "end_tokens", lambda *_: [END])
        patch.setattr(GateSession, "engine_build", lambda exam: safety.Build())
        yield


def surroundings(server, settings=SETTINGS, sizes=()):
    facts = Facts("0.36.0", "m", "", 1, True, True, None, Shapes(dtype="float32", max_batched_tokens=64))
    options = Options(["m"], {}, dict(sizes))
    node = SimpleNamespace(
        facts_of=lambda process: facts,
        dispatches=lambda: False,
        answer_of=lambda process: SimpleNamespace(read_options=lambda words: options),
        settings=SimpleNamespace(read=lambda record: settings),
    )
    process = procs.find(os.getpid())
    log = SimpleNamespace(log_position=lambda: 0, shareable_log=lambda position: " ")
    service = SimpleNamespace(
        client=Client("127.0.0.1", server.server_port), manager=log, processes=lambda _: [process]
    )
    return node, service, process


def stored(record):
    return Baseline.load(json.loads(json.dumps(record.dump())), "the record")


def as_found(*faults, known=NOTHING, task="generate", scope=Scope.WHOLE):
    with serving(*faults, task=task) as server:
        return stored(old_release.answers_of(*surroundings(server), known, True, scope))


def gate(last_good, *faults, task="generate", scope=Scope.WHOLE, sizes=(), **given):
    settings = replace(SETTINGS, **given)
    with serving(*faults, task=task) as server:
        exam = GateSession(*surroundings(server, settings, sizes), settings, last_good.weights)
        skipped_keys = judging.keys_to_skip([last_good], settings)
        observed = exam.run(
            lambda questions: questions.ask_full_gate(last_good, (), scope), False, last_good, skipped_keys
        )
    observed = replace(observed, surveyed=scope is Scope.WHOLE, profile=last_good.profile)
    findings = judging.judge(When.UPGRADE, observed, last_good, settings)
    return SimpleNamespace(
        blocked={finding.name for finding in findings if finding.blocks},
        verdict=judging.verdict(findings),
        only_differs=judging.only_differs(findings),
        checks={finding.name: finding.dump() for finding in findings},
        record=stored(judging.baseline(observed, findings, exam.weights, [last_good])),
        requests=server.requests,
    )


@pytest.fixture(scope="module")
def first(known_engine):
    return gate(NOTHING)


def test_a_node_without_history_passes_and_claims_no_comparison(first):
    assert (first.verdict, first.checks["survey"]["outcome"]) == ("", "not_judged")
    assert first.checks["stop_string"]["outcome"] == "passed"
    assert first.record.surveyed


@pytest.mark.parametrize("faults", [(), ("gains",), ("penalty_by_default",)], ids=str)
def test_a_gain_passes_and_so_do_other_words_in_an_error_and_the_models_own_penalties(first, faults):
    again = gate(first.record, *faults)
    assert (again.verdict, again.checks["survey"]["outcome"]) == ("", "passed")


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        ("end_ignored", "end_of_text"),
        ("garbled", "character_of_several_tokens"),
        ("all_reasoning", "field.choices.message.content"),
        ("no_id", "field.id"),
        ("penalty_ignored", "presence_penalty"),
        ("mistakes_500", "unknown_model"),
    ],
)
def test_a_loss_blocks_until_the_names_that_it_gives_are_accepted(first, fault, name):
    refused = gate(first.record, fault, accept_answers=fault != "penalty_ignored")
    names = refused.verdict.rpartition("bi100_accept=")[2].rstrip(".").split(",")
    assert (refused.blocked, name in names) == ({"survey"}, True)
    assert refused.only_differs == (fault not in ("end_ignored", "mistakes_500"))
    acceptance.check(names)
    accepted = gate(first.record, fault, accept=names)
    assert (accepted.verdict, accepted.checks["survey"]["outcome"]) == ("", "not_judged")
    assert gate(accepted.record, fault).verdict == ""


@pytest.mark.parametrize("fault", ["end_ignored", "garbled", "miscounts", "stop_ignored", "mistakes_500"])
def test_a_release_that_mends_a_fault_passes(fault):
    assert gate(gate(NOTHING, fault).record).verdict == ""


def test_accepting_one_difference_accepts_no_other(first):
    assert "`end_of_text`" in gate(first.record, "no_id", "end_ignored", accept=["field.id"]).verdict


def test_other_answers_need_only_the_consent_that_they_always_needed(first):
    assert gate(first.record, "other_numbers").blocked == {"baseline", "survey"}
    assert gate(first.record, "other_numbers", accept_answers=True).verdict == ""


@pytest.mark.parametrize(
    ("fault", "check"), [("end_ignored", "survey"), ("stop_ignored", "stop_string"), ("penalty_kills", "survival")]
)
def test_what_needs_no_history_is_judged_without(fault, check):
    assert gate(NOTHING, fault).blocked == {check}


def test_an_old_failure_excuses_only_itself_and_is_not_handed_on():
    old = as_found("miscounts")
    same = gate(old, "miscounts")
    assert (same.verdict, same.checks["usage"]["outcome"]) == ("", "failed")
    assert "usage" in gate(gate(same.record).record, "miscounts").blocked
    for record in (
        replace(old, faults=("chat: dropped",), failed=("chat",)),
        replace(old, faults=(), failed=("chat",)),
    ):
        assert "chat" in gate(record, "chat_500").blocked


def test_what_killed_the_old_server_is_sent_to_no_later_one_until_a_server_has_survived_it():
    old = as_found("two_kill")
    assert (old.fatal, "n" in old.unreached, "presence_penalty" in old.rows) == (("together",), True, True)
    new = gate(old, "two_kill")
    assert (new.verdict, new.checks["together"]["outcome"]) == ("", "not_judged")
    assert "`together`" in new.checks["survival"]["reason"]
    assert gate(new.record, "two_kill", scope=Scope.LATER_WAVE).verdict == ""
    assert not new.record.surveyed
    mended = as_found(known=new.record)
    assert (mended.fatal, mended.unreached, gate(mended, "two_kill").blocked) == ((), (), {"survival"})


def test_an_old_server_is_sent_last_what_killed_the_one_before_it():
    old = as_found("penalty_kills")
    assert (old.fatal, "hang_up" in old.rows, gate(old, "penalty_kills").verdict) == (("frequency_penalty",), False, "")
    again = as_found("penalty_kills", known=as_found("penalty_kills", known=old))
    assert (again.fatal, "hang_up" in again.rows) == (("chat.frequency_penalty", "frequency_penalty"), True)


def test_a_death_names_every_open_request_and_without_history_the_way_around_it():
    verdict = gate(NOTHING, "two_kill").verdict
    assert [name for name in ("'Once'", "'1, 2,'", "'def' (4 times)", "200 tokens") if name not in verdict] == []
    assert verdict.endswith("bi100_accept=survival.together.")
    assert gate(NOTHING, "two_kill", accept=["survival.together"]).verdict == ""


@pytest.mark.parametrize(("faults", "words"), [(["health_fails"], "/health fails"), ([], "has done no work")])
def test_a_dead_engine_that_leaves_its_requests_hanging_ends_the_gate(monkeypatch, faults, words):
    assert watch._STILL_S + 4 * watch._POLL_S < 30
    for name, value in {"_POLL_S": 0.2, "_PATIENCE_S": 0.4, "_STILL_S": 2}.items():
        monkeypatch.setattr(watch, name, value)
    # The stand-in shares this process, whose CPU time is that of the gate.
    monkeypatch.setattr(cpu, "read", lambda _: CpuTime(time.monotonic(), ran=1))
    verdict = gate(NOTHING, "hangs", *faults).verdict
    assert words in verdict and "`presence_penalty`" in verdict


def test_several_sequences_are_not_asked_of_a_server_that_runs_one():
    assert not [request for request in gate(NOTHING, sizes={"max_num_seqs": "1"}).requests if request.get("n")]


def test_a_later_wave_gets_a_few_rows_and_a_server_in_service_none_that_may_kill(first):
    assert set(gate(first.record, scope=Scope.LATER_WAVE).record.rows) == {
        *("embedding", "plain", "plain.stream", "chat.plain", "chat.plain.stream", "stop", "stop.stream")
    }
    asked = as_found("penalty_kills", scope=Scope.IN_SERVICE)
    assert (asked.fatal, "chat.end_of_text" in asked.rows) == ((), True)


@pytest.mark.parametrize(
    ("scope", "same_answers", "is_asked"),
    [(Scope.WHOLE, False, False), (Scope.WHOLE, True, True), (Scope.LATER_WAVE, False, True)],
)
def test_a_pod_is_asked_for_what_its_record_lacks(first, monkeypatch, tmp_path, scope, same_answers, is_asked):
    known = first.record if scope is Scope.WHOLE else gate(first.record, scope=scope).record
    with serving() as server:
        node, service, process = surroundings(server, replace(SETTINGS, same_answers=same_answers))
        service.listener = lambda: process
        vars(node).update(service=service, running=lambda: SimpleNamespace(process=process, generation="1"))
        GateRecord((process.pid, process.start), "passed", result={"baseline": known.dump()}).write(Store(tmp_path))
        monkeypatch.setattr(pod, "instance", SimpleNamespace(store=lambda: Store(tmp_path), server=lambda: process))
        monkeypatch.setattr(pod, "node_of", lambda _: node)
        monkeypatch.setattr(pod.configuration, "values", lambda: {"same_answers": same_answers})
        answers = Baseline.load(pod.answers(), "the pod")
    assert (bool(server.requests), bool(answers.decodes)) == (is_asked, same_answers)
    assert ("chat.end_of_text" in answers.rows, answers.answers) == (True, known.answers)


def test_the_survey_fits_the_canarys_five_minutes():
    """At 22 tokens a second, with every row's answer at its longest. The rest of the gate takes two minutes."""
    generating = [row for row in (*rows.GENERATING, *rows.BATCHES) if not (row.shows and row.shows.refusal)]
    lengths = [(row, row.body.get("max_tokens", 4) or 18) for row in generating]
    asked = sum(
        len(row.routes) * (row.tries + row.streams) * (30 if most == "$many" else most) for row, most in lengths
    )
    assert asked / 22 < 120


@pytest.mark.parametrize("task", ["embed", "rerank"])
def test_a_server_that_does_not_generate_is_judged_by_its_numbers(task):
    old = as_found(task=task)
    new = gate(old, task=task)
    assert (new.verdict, {new.checks[name]["outcome"] for name in ("embeddings", "baseline")}) == ("", {"passed"})
    assert gate(new.record, "other_numbers", task=task).blocked == {"baseline"}
    assert gate(new.record, "other_numbers", task=task, accept_answers=True).verdict == ""
    assert "survey" in gate(new.record).blocked


def test_embeddings_have_flaws_that_need_no_history():
    assert gate(NOTHING, "batch_reversed", task="embed").blocked == {"embeddings"}
    assert gate(NOTHING, "zeros", task="embed").blocked == {"embeddings"}


def test_a_release_that_only_embeds_does_not_replace_one_that_generates(first):
    assert "bi100_accept=generation" in gate(first.record, task="embed").verdict


@pytest.mark.parametrize("paths", [["/v1/completions"], ["/v1/embeddings"], ["/v1/score"], []])
def test_only_a_server_that_offers_nothing_to_judge_is_refused(paths):
    speech = ["/health", "/tokenize", "/v1/audio/transcriptions"]
    if paths:
        offers.check_routes([*speech, *paths])
    else:
        offers.check_routes([])  # it has no /openapi.json
        with pytest.raises(Refusal, match="/v1/audio/transcriptions"):
            offers.check_routes(speech)


def test_the_plan_knows_the_routes_that_the_gate_asks():
    assert set(offers.JUDGED) == {rows.COMPLETIONS, *(route for row in rows.POOLING for route in row.routes)}


@pytest.mark.parametrize(
    ("ran", "waited", "idle"), [(0.2, 0, True), (0.2, 4, True), (0.3, 17, False), (2, 0, False), (-3, 0, False)]
)
def test_a_server_that_is_starved_of_cpu_is_not_taken_for_idle_and_nor_is_an_idle_one_for_starved(ran, waited, idle):
    assert CpuTime(18, 10 + ran, waited).is_idle_since(CpuTime(0, 10, 0)) == idle


@pytest.mark.parametrize(
    ("ran", "waited", "starved"),
    [(2, 8, 0.8), (1, 1, 0.1), (10, 10, 1), (20, 140, 0), (5, -1, 0)],
    ids=[
        "one thread",
        "mostly asleep",
        "two ranks among other programs",
        "sixteen that fill both cores",
        "one has ended",
    ],
)
def test_only_the_time_that_other_programs_took_excuses_a_slow_answer(ran, waited, starved):
    assert CpuTime(10, ran, waited, cores=2).starved_since(CpuTime()) == pytest.approx(starved)


@pytest.mark.parametrize(
    ("name", "hint"),
    [("guided_choise", "guided_choice"), ("Routes", "routes"), ("survival.togther", "survival.together")],
)
def test_a_misspelt_name_to_accept_is_refused_with_the_nearest(name, hint):
    with pytest.raises(Refusal, match=f"`{name}`. Did you mean `{hint}`"):
        acceptance.check(["routes", name])


def test_every_name_that_the_plan_or_a_death_may_give_is_known(first):
    dying = {f"survival.{key}" for key in as_found("penalty_kills").unreached}
    of_rows = {record.row for record in first.record.rows.values()}
    assert {*dying, *of_rows, *foretelling._PARSERS, *first.checks} <= acceptance.known_names()


@pytest.mark.parametrize("fatal", [(), ("together",)], ids=str)
def test_a_server_in_service_gets_no_requests_at_once_and_keeps_what_is_known_to_kill_it(fatal):
    with serving("two_kill") as server:
        asked = old_release.answers_of(*surroundings(server), Baseline(fatal=fatal), True, Scope.IN_SERVICE)
        assert (server.dead, asked.fatal) == (False, fatal)
