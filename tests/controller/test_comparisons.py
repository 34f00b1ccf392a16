"""What a comparison makes of its samples, which are made up here so that the truth is known."""

import json
import re
from dataclasses import replace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._measuring import work
from ansible_collections.bi100.fleet.plugins.module_utils._measuring.samples import Sample
from ansible_collections.bi100.fleet.plugins.plugin_utils._comparing import (
    files,
    intervals,
    replay,
    requirement,
    result,
)

from tests.support import browser
from tests.support.made_up_turns import MACHINES, WORK, first_token_s, sample, turn, turns


def compared(made, required=None, requests=WORK):
    return result.build(requests, made, 0.25, requirement.read(required))


def claims(comparison):
    found = (figure for figure in comparison["figures"] if figure["verdict"] in ("faster", "slower"))
    return {(figure["measure"], figure["length"]): figure["ratio"] for figure in found}


def slow_decode(request):
    return 1, 1 / 0.95


def late_at_length(request):
    return 1.1 if request.length > 30_000 and request.kind == work.COLD else 1, 1


def never_hits(request):
    return first_token_s(replace(request, kind=work.COLD)) / first_token_s(request), 1


def test_a_release_against_itself_claims_a_change_at_most_once_in_twenty():
    comparisons = [compared(turns(f"{name} {seed}", MACHINES[name])) for name in MACHINES for seed in range(20)]
    assert sum(bool(claims(comparison)) for comparison in comparisons) <= len(comparisons) / 20


@pytest.mark.parametrize(("machine", "rounds"), [*((name, 1) for name in MACHINES), ("wandering", 3)])
def test_the_interval_holds_the_true_change(machine, rounds):
    comparisons = [compared(turns(seed, MACHINES[machine], slow_decode, rounds)) for seed in range(100, 110)]
    bounds = [fig["interval"] for one in comparisons for fig in one["figures"] if fig["measure"] == "decode"]
    assert sum(low <= 0.95 <= high for low, high in bounds) >= 0.95 * len(bounds)


@pytest.mark.parametrize("seed", range(5))
def test_planted_changes_are_found_at_their_size(seed):
    decode = compared(turns(seed, candidate=slow_decode))
    assert claims(decode)["decode", None] == pytest.approx(0.95, abs=0.02)
    assert "First token unchanged" in decode["summary"] and "% slower (" in decode["summary"]

    late = compared(turns(seed, candidate=late_at_length))
    assert claims(late)["first_token_cold", 39_944] == pytest.approx(1.1, abs=0.02)
    assert re.match(r"First token [\d.]+% later \(.*?\) at 39,944 tokens; decode unch", late["summary"]) and (
        "decode",
        None,
    ) not in claims(late)

    uncached = compared(turns(seed, candidate=never_hits))
    assert claims(uncached)["first_token_warm", 8192] == pytest.approx(11.803 / 0.2638, rel=0.05)
    assert re.search(r"; warm first token 6\d times as late \(.*?\) at 39,944 tokens;", uncached["summary"])


def test_one_long_request_borrows_the_spread_of_shorter_ones():
    once = [request for request in WORK if request.length < 30_000 or "try 1," in request.name]
    late = compared(turns(0, candidate=late_at_length, requests=once), requests=once)
    assert claims(late)["first_token_cold", 39_944] == pytest.approx(1.1, abs=0.04)
    alone = compared(turns(0, candidate=never_hits, requests=WORK[:2]), requests=WORK[:2])
    assert (claims(alone), "too noisy to tell (1 request)" in alone["summary"]) == ({}, True)


def test_time_that_only_one_release_lost_to_other_programs_is_no_change():
    made = turns(0, candidate=lambda request: (1.25, 1.25))
    assert claims(compared(made))
    made[1]["samples"] = [{**each, "starved": 0.2} for each in made[1]["samples"]]
    assert not claims(compared(made))
    made[2]["samples"] = [{**each, "starved": 0.6} for each in made[2]["samples"]]  # which cost that turn no time
    assert claims(compared(made))


@pytest.mark.parametrize(("freedom", "tabled"), [(3, 5.841), (6, 3.707), (30, 2.750)])
def test_students_t(freedom, tabled):
    assert intervals._student(freedom) == pytest.approx(tabled, rel=0.02)


def answering(*answers, **more):
    """A turn in which each answer is a list of tokens, each with its likeliest, or an error."""
    samples = []
    for request, answer in zip(WORK, answers, strict=False):
        failed = isinstance(answer, str)
        said = {"error": answer} if failed else {"answer": answer, "text_hash": "".join(token for token, _ in answer)}
        samples.append(replace(sample(request, 1, 1), **said))
    return turn(samples, **more)


SAME = ("a", {"a": -0.1})
B, C = ("b", {"b": -1, "c": -1.01}), ("c", {"c": -1, "b": -1.02})
SURE_OF_C, D = ("c", {"c": -0.1, "b": -3.1}), ("d", {"d": -1})


def test_an_answer_that_differs_has_its_token_its_gap_and_whether_the_old_release_is_steady():
    old = [[SAME, B]] * 4
    made = [answering(*old), answering([SAME, B], [SAME, C], [SAME, SURE_OF_C], [D, B], kv_tokens=98_200)]
    comparison = compared([*made, answering(old[0], [SAME, C], *old[2:])])
    keys = ("token", "gap", "near_tie", "running_differs_from_itself")
    assert [tuple(map(answer.get, keys)) for answer in comparison["answers"]["differing"]] == [
        (2, 0.02, True, True),
        (2, 3, False, False),
        (1, None, False, False),
    ]
    assert "; 3 of 4 answers differ, 1 at near-ties, 1 also" in comparison["summary"]
    assert comparison["summary"].endswith("; KV cache 1.8% smaller.")
    assert "left no time for the forced decode of 1,000 tokens." in " ".join(comparison["left_out"])


def test_a_requirement_is_met_only_where_the_comparison_shows_it():
    def unmet(made, **required):
        return " ".join(compared(made, required)["unmet"])

    assert not unmet(turns(1), first_token=1.05, decode=1.05, throughput=1.1, kv_cache=1, answers="same")
    assert ") at 39,944 tokens" in unmet(turns(1, candidate=late_at_length), first_token=1.05)
    assert "warm first token" in unmet(turns(1, candidate=never_hits), first_token=1.05)
    assert "% slower" in unmet(turns(1, candidate=slow_decode), decode=1.02)
    assert "too noisy" in unmet(turns(1, MACHINES["busy"]), decode=1.05)

    tied = [answering([B]), answering([C]), answering([B])]
    assert "1 of 1 answer differs" in unmet(tied, answers="same") and not unmet(tied, answers="near_ties")
    assert "wasn't measured" in unmet(tied, throughput=2)
    assert "smaller" in unmet([tied[0], answering([B], kv_tokens=90_000), tied[2]], kv_cache=1.05)
    assert "other clients" in unmet([tied[0], answering([B], shared=True), tied[2]], decode=2)
    assert "ran out of time" in unmet([answering([B], [B]), answering([B]), answering([B])], answers="same")
    failing = [answering([B], [B]), answering([B], "its stream broke off"), answering([B], [B])]
    assert "1 request failed on the candidate alone" in unmet(failing, answers="same")


def test_a_noisy_length_that_looks_far_slower_meets_no_requirement():
    figure = {"measure": "first_token_cold", "length": None, "ratio": 1, "interval": [0.99, 1.01]}
    longest = {**figure, "length": 9000, "ratio": 1.3, "interval": [0.9, 1.9], "verdict": "too_noisy"}
    comparison = compared(turns(1)) | {"figures": [{**figure, "verdict": "unchanged"}, longest]}
    (reason,) = requirement.unmet(requirement.read({"first_token": 1.05}), comparison)
    assert "at 9,000 tokens, which doesn't show that" in reason


def test_a_release_that_gives_no_log_probabilities_is_named():
    comparison = compared([answering([B]), answering([]), answering([B])])
    assert "Only the running release gave log-probabilities" in comparison["left_out"][-1]


def test_a_workload_that_both_releases_refuse_is_no_quiet_success():
    refused = [answering("the server answered with status 400")] * 3
    assert compared(refused)["summary"].startswith("1 request failed on the running release; first token not measured")


REFUSED, BROKEN = ({"error": f"status {status}", "status": status} for status in (400, 500))


@pytest.mark.parametrize(
    ("old", "new", "widest_gap", "outcome"),
    [
        ({"answer": [B]}, {"answer": [C]}, 1, "passed"),
        ({"answer": [B]}, {"answer": [C]}, -1, "failed"),
        ({"answer": [B]}, {"answer": [SURE_OF_C]}, 1, "failed"),
        ({"answer": [B]}, {"answer": [SURE_OF_C]}, None, "passed"),
        ({"text_hash": "b"}, {"text_hash": "c"}, 1, "not_judged"),
        ({}, REFUSED, None, "failed"),
        (REFUSED, BROKEN, None, "failed"),
        (None, BROKEN, None, "failed"),
        (None, REFUSED, None, "not_judged"),
        (BROKEN, BROKEN, None, "not_judged"),
    ],
)
def test_a_canary_is_held_to_what_the_old_server_made_of_the_sample(old, new, widest_gap, outcome):
    name = WORK[0].name
    before = {} if old is None else {name: Sample(name, **old)}
    assert replay.judge(WORK, before, {name: Sample(name, **new)}, widest_gap).outcome == outcome


@pytest.mark.parametrize("given", ["{first_token:", {}, 1.05, {"decode": "5%"}, {"decode": 0}, {"answers": True}])
def test_a_requirement_that_cant_be_read_is_refused(given):
    with pytest.raises(Refusal, match="bi100_compare_require"):
        requirement.read(given)


@pytest.mark.skipif(not browser.CHROMIUM, reason="needs Chromium")
def test_the_page_reads_on_a_phone(tmp_path):
    made = turns(0, candidate=never_hits)
    made[1]["samples"][0]["text_hash"] = "other"
    about = {"run": "r", "node": "gpu-07", "started": 0, "workload": "<b>mine</b>.jsonl", "gate": ["baseline: No."]}
    comparison = compared(made, {"first_token": 1.05}) | about
    page = files.write(comparison, tmp_path)
    assert json.loads(page.with_suffix(".json").read_text()) == comparison
    assert page.with_suffix(".txt").read_text().startswith(comparison["summary"])
    with browser.browser(tmp_path / "profile") as chromium:
        chromium.open(page, browser.PHONE)
        assert chromium.texts("h1") == [comparison["summary"]] and "<b>mine</b>" in chromium.texts("header")[0]
        assert (len(chromium.boxes("svg")), len(chromium.boxes("circle"))) == (3, 30)
        assert max(box["right"] for box in chromium.boxes("body *")) <= browser.PHONE
        assert not chromium.complaints()
