"""A rollout's decisions, from the results that its steps give."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._balancers.base import BalancerStatus
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure, Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.past import Past
from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import ErrorCode, Job, Step
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import cycle, holder, outcomes, policy, waves
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.floors import Floor
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.holder import LockOwner
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.results import StepResult
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.state import (
    BackendSlot,
    Error,
    HostRun,
    NodePlan,
    Phase,
    RolloutOptions,
    Schedule,
)

DRAIN = ["progress lock", "progress drain", "balancer drained", "idle"]
CHANGE = [*DRAIN, "service stopped", "patches", "probe", "service started", "gate"]
CYCLE = [*CHANGE, "progress return", "balancer restored", "progress returned"]
BROKE = {"failed": True, "msg": "It broke."}
REFUSED = {"code": "refused", "refused": True}
UP = BalancerStatus("a", {"pool": "ready"}, up=True, parked=False)


def planned(name="a", standing=UP, **survey):
    survey = NodePlan(**{"pending": True, "reasons": ("2 files change",), **survey})
    return HostRun(
        name, options=RolloutOptions(["1"]), survey=survey, serving=True, standing=standing, report={"generation": "g"}
    )


def through(host, steps, runs_last_good=False, **last):
    """The steps pass, and the last has this result."""
    for at, step in enumerate(steps, 1):
        result = {"balancer_before": {}, "runs_last_good": runs_last_good, **(last if at == len(steps) else {})}
        host = cycle.advance(host, StepResult.of(Step(step), result))
    return host


def failed(steps, **last):
    host = through(planned(), steps, **BROKE | last)
    return replace(host, remedy=cycle.remedy(host))


@pytest.mark.parametrize(
    ("steps", "result", "remedy"),
    [
        (["progress lock", "balancer"], {}, "leave"),
        (DRAIN[:2], {}, "leave"),
        (DRAIN[:3], {}, "return"),
        (DRAIN, {}, "return"),
        *((CYCLE[:end], {}, "roll_back") for end in range(len(DRAIN) + 1, len(CYCLE) + 1)),
        ([*CYCLE, "smoke"], {}, "roll_back"),
        ([*CYCLE, "progress done"], {}, "roll_back"),
        (CHANGE, REFUSED, "roll_back"),
        (CHANGE, {"code": "wrong_settings"}, "leave"),
        (CHANGE, {"code": "unreachable"}, "leave"),
        (CHANGE, {"code": "wedged_card"}, "leave"),
        (CHANGE, {"code": "lock_lost"}, "leave"),
        (CHANGE, {"code": 7}, "roll_back"),  # as a task of the site's own may give
        (CHANGE[:-2], {"runs_last_good": True}, "roll_back"),  # it hasn't been tried yet
        (CHANGE[:-1], {"runs_last_good": True}, "leave"),
        (CHANGE, {"runs_last_good": True}, "leave"),
        (CYCLE[:-1], {"runs_last_good": True}, "withdraw"),
        ([*CYCLE, "smoke"], {"runs_last_good": True}, "withdraw"),
    ],
)
def test_the_remedy_follows_from_how_far_the_node_got(steps, result, remedy):
    assert failed(steps, **result).remedy == remedy


def test_a_half_upgraded_node_whose_drain_fails_gets_no_traffic():
    assert cycle.remedy(through(planned(resumed=True), DRAIN, **BROKE)) == "leave"


@pytest.mark.parametrize(
    ("host", "outcome", "message"),
    [
        (HostRun("a"), "not_reached", ""),
        (through(HostRun("a"), ["patches"]), "unchanged", ""),
        (through(HostRun("a"), ["patches"], changed=True), "upgraded", ""),
        (through(HostRun("a"), ["patches"], **BROKE | REFUSED), "refused", "It broke."),
        (planned(pending=False), "unchanged", ""),
        (through(planned(), ["progress lock"]), "not_reached", "2 files change"),
        (through(planned(), CYCLE), "failed", "The run ended in the middle"),
        (through(planned(), [*CYCLE, "progress done"]), "upgraded", ""),
        (through(replace(planned(), job=Job.ROLLBACK), [*CYCLE, "progress done"]), "rolled_back", ""),
        (through(planned(), [*CYCLE, "progress done", "last look"], **BROKE), "failed", "It broke."),
        (
            through(failed(CHANGE), [*CYCLE[1:], "progress done", "last look"], **BROKE),
            "failed",
            "It broke.",
        ),
        (failed(CHANGE, **REFUSED), "failed", "The node is out of service. It broke."),
        (failed(CHANGE, code="unreachable"), "unreachable", "The node is out of service."),
        (through(failed(CHANGE), [*CYCLE[1:], "progress done"]), "rolled_back", "It broke."),
        (through(failed(DRAIN), ["progress returned", "progress done"]), "failed", "It broke."),
        (
            through(failed([*CYCLE, "smoke"]), CHANGE[1:], **BROKE | {"msg": "Again."}),
            "failed",
            "The node is out of service. It broke.\n\n\nThe rollback failed too: Again.",
        ),
    ],
)
def test_outcomes(host, outcome, message):
    found = outcomes.of(host, check_mode=False)
    assert (found.word, found.message[: len(message) or None]) == (outcome, message)


def test_a_failed_releases_verdicts_survive_its_rollback():
    host = through(failed(CHANGE, gate=["bad"], checks={"bad": 1}), CHANGE[1:], gate=["good"], checks={})
    assert [host.report[key] for key in ("gate", "rollback_gate", "checks")] == [["bad"], ["good"], {"bad": 1}]


@pytest.mark.parametrize(
    ("other", "skip_refused", "stale", "refusal"),
    [
        (planned("b"), False, [], None),
        (replace(planned("b"), error=Error(ErrorCode.REFUSED, "No.")), False, [], "The plan failed for b"),
        (replace(planned("b"), error=Error(ErrorCode.UNREACHABLE, "No.")), True, [], None),
        (
            planned("b", lock=LockOwner("r1", "ann", "desk", 7)),
            True,
            ["a"],
            "r1 holds the lock: ann on desk, process 7",
        ),
        (planned("b", lock=LockOwner("r1", "ann", "desk", 7)), False, ["b"], None),
    ],
)
def test_a_run_starts_only_with_every_plan_and_no_live_lock(other, skip_refused, stale, refusal):
    with pytest.raises(Refusal, match=refusal) if refusal else nullcontext():
        policy.check_start([planned(), replace(other, options=RolloutOptions(skip_refused=skip_refused))], stale)


@pytest.mark.parametrize(
    ("second", "refused"),
    [
        ({"shares": ("x",)}, []),
        ({"shares": ("y",), "generation": "h"}, []),
        ({"shares": ("x",), "generation": "h"}, ["a", "b"]),
        ({"endpoint": "machine:8000"}, ["a", "b"]),
        ({"endpoint": "machine:8001"}, []),
        ({"shares": ("x", "y"), "state_dir": "/other"}, ["a", "b"]),
    ],
)
def test_hosts_that_share_an_install_must_want_the_same_and_none_may_share_a_port(second, refused):
    first = planned(shares=("x",), endpoint="machine:8000")
    hosts = policy.with_clashes([first, planned("b", **second), planned("c", generation="i")])
    assert [host.name for host in hosts if host.error] == refused


@pytest.mark.parametrize(("install", "falls"), [("x", True), ("y", False)])
def test_a_node_falls_with_one_that_shares_its_install(install, falls):
    other = replace(planned("b", shares=(install,)), error=Error(ErrorCode.FAILED, "No."))
    with pytest.raises(Failure, match="b, which shares") if falls else nullcontext():
        policy.check_siblings(planned(shares=("x",)), [other])
    policy.check_siblings(replace(other, name="a"), [other])  # on its own way back, it isn't held up again


@pytest.mark.parametrize(
    ("phase", "serving", "stops"),
    [
        (Phase.LOCKED, "abcd", False),
        (Phase.LOCKED, "abc", True),  # b goes in the same wave
        (Phase.LOCKED, "bc", False),  # a is down, so draining it costs nothing
        (Phase.CHANGING, "abc", False),  # a rollback is never held up
    ],
)
def test_the_floor_is_checked_again_before_a_drain(phase, serving, stops):
    seats = {name: [BackendSlot("haproxy", ("localhost", "socket"), "pool", name)] for name in "abcd"}
    floors = (Floor(2, frozenset("abcd")), Floor(5, frozenset("xyz")))
    schedule = Schedule(waves=(("a", "b"),), floors=floors, seats=seats, serving=frozenset("abcd"))
    host = replace(planned(standing=replace(UP, up="a" in serving)), phase=phase, locked=True)
    with pytest.raises(Failure, match="leave 1 nodes") if stops else nullcontext():
        policy.check_floor(host, schedule, seats["a"][0], {"pool": list(serving), "another": ["d"]})


def test_the_floor_is_checked_on_each_instance():
    seats = {name: [BackendSlot("haproxy", (host, "socket"), "", name) for host in ("lb1", "lb2")] for name in "ab"}
    schedule = Schedule(waves=(("a",),), floors=(Floor(1, frozenset("ab")),), seats=seats, serving=frozenset("ab"))
    host = replace(planned(), phase=Phase.LOCKED, locked=True)
    policy.check_floor(host, schedule, seats["a"][0], {"pool": ["a", "b"]})
    with pytest.raises(Failure, match="leave 0 nodes serving in lb2"):
        policy.check_floor(host, schedule, seats["a"][1], {"pool": ["a"]})


@pytest.mark.parametrize(
    ("healthy", "standing", "serving"),
    [(True, None, True), (True, UP, True), (False, UP, False), (True, replace(UP, up=False), False)],
)
def test_a_node_serves_only_if_it_and_its_balancer_say_so(healthy, standing, serving):
    assert waves.member(replace(planned(standing=standing), serving=healthy)).serving == serving


def test_the_waves_honour_each_hosts_wishes_or_refuse():
    parked = replace(UP, up=False, parked=True)
    hosts = [
        planned(standing=parked, resumed=True),
        planned("b"),
        replace(planned("c"), options=RolloutOptions(["1"], "0", 9, True)),
    ]
    found = policy.schedule(hosts)
    assert (found.waves, found.canary, found.soak, found.confirm) == ((("a",), ("b",), ("c",)), 1, 9, True)
    with pytest.raises(Refusal, match="bi100_waves differs between c and d"):
        policy.schedule([*hosts, replace(planned("d"), options=RolloutOptions(["2"]))])


@pytest.mark.parametrize(
    ("standing", "complaint"),
    [(UP, None), (replace(UP, up=False), "for down"), (replace(UP, states={"pool": "maint"}), "and not as")],
)
def test_after_a_run_the_balancer_must_show_the_node_as_it_stood(standing, complaint):
    host = replace(through(planned(), [*CYCLE, "progress done"]), states_before_drain=UP.states, standing=standing)
    found = policy.astray_in_the_balancer(host)
    assert complaint in found if complaint else not found


@pytest.mark.parametrize(
    ("differs", "ended"),
    [({}, True), ({"pid": 1}, False), ({"controller": "another"}, False), ({"space": "another container"}, False)],
)
def test_a_lock_is_taken_only_from_a_process_that_is_seen_to_be_gone(differs, ended):
    assert holder.has_ended(replace(holder.this_run("r1"), **{"pid": 2**22 + 1, **differs})) == ended


@pytest.mark.parametrize(("standing", "expected"), [(UP, True), (replace(UP, up=False), False)])
def test_a_new_server_must_come_up_in_the_balancer_and_an_old_one_only_if_it_was(standing, expected):
    host = through(planned(standing=standing), CHANGE)
    assert (host.should_be_up, cycle.failing(host, Error(ErrorCode.FAILED, "No.")).should_be_up) == (True, expected)


@pytest.mark.parametrize(
    ("other", "refused"),
    [
        (planned("b", processes=["b's"]), False),
        (planned("b", processes=["another's"]), True),
        (planned("b", processes=["b's"], pending=False), True),
        (replace(planned("b", processes=["b's"]), error=Error(ErrorCode.REFUSED, "No.")), True),
    ],
)
def test_files_change_under_another_server_only_if_the_run_stops_that_too(other, refused):
    host, _ = policy.with_clashes([planned(other_servers=[{"name": "b's", "message": "process 7"}]), other])
    assert bool(host.error) == refused
    assert not refused or (host.error.code, "process 7" in host.error.message) == ("shared_install", True)


def test_a_host_that_is_refused_or_settled_has_no_say_in_the_waves():
    odd = RolloutOptions(["2"], soak=9)
    settled = replace(planned("b", pending=False), options=odd)
    refused = replace(planned("c"), options=odd, error=Error(ErrorCode.REFUSED, "No."))
    found = policy.schedule([planned(), settled, refused], outside=[waves.Member("d", outside=True)])
    assert (found.waves, found.soak, "d" in found.serving) == ((("a",),), 0, False)


def test_a_drain_counts_on_the_fleets_other_servers_in_its_own_balancer():
    seats = {
        name: [BackendSlot("haproxy", (host, "socket"), "", name)] for name, host in zip("abcd", "1112", strict=True)
    }
    schedule = Schedule(waves=(("a", "b"),), floors=(Floor(1, frozenset("abcd")),), seats=seats)
    seen = {"pool": [*"abcd", "not ours"]}
    assert policy.counted_on(planned(), schedule, seats["a"][0], seen) == {"pool": ["c"]}
    assert policy.counted_on(planned(), replace(schedule, floors=()), seats["a"][0], seen) == {}


def test_only_a_node_that_was_changed_must_have_stayed_out_and_is_looked_at_again():
    assert [policy.was_kept_out(through(planned(), steps)) for steps in (DRAIN, CHANGE)] == [False, True]
    down = replace(through(planned(), CHANGE), standing=replace(UP, up=False))
    assert policy.astray_in_the_balancer(down) == ""
    assert policy.astray_in_the_balancer(through(planned(standing=None), [*CYCLE, "progress done"])) == ""


@pytest.mark.parametrize(("stood", "parked"), [(None, True), ({"pool": "maint"}, True), ({"pool": "ready"}, False)])
def test_a_node_that_an_earlier_run_drained_is_not_parked(stood, parked):
    out = BalancerStatus("a", {"pool": "maint"}, up=False, parked=True)
    assert waves.member(replace(planned(standing=out), past=Past(stood=stood))).parked == parked


@pytest.mark.parametrize(
    ("wishes", "serving"),
    [({}, False), ({"seats": ("one",)}, True), ({"seats": ("one",), "drain_tasks": "drain.yml"}, False)],
)
def test_a_node_that_we_took_out_serves_only_if_its_balancers_can_show_it(wishes, serving):
    assert waves.member(replace(planned(), taken_out=True, options=RolloutOptions(**wishes))).serving == serving


def test_a_rollbacks_own_checks_are_shown_where_the_failed_release_had_none():
    assert through(failed(DRAIN), ["probe"], checks={"old": 1}).report["checks"] == {"old": 1}
    assert through(through(planned(), ["probe"], checks={}), ["gate"], checks={"new": 1}).report["checks"] == {"new": 1}


def test_a_server_that_has_two_installs_joins_their_groups():
    members = [waves.Member(name, shares=shares) for name, shares in zip("abc", ("x", "y", "xy"), strict=True)]
    assert [sorted(member.name for member in group) for group in waves.sharing(members)] == [["a", "b", "c"]]


def test_the_refusal_names_the_floor_that_is_in_the_way():
    members = [
        waves.Member(name, pending=name in "ab", serving=name != "b", shares="x" * (name in "ab")) for name in "abcd"
    ]
    floors = [
        Floor(1, frozenset("ac"), "roomy"),
        Floor(1, frozenset("bd"), "elsewhere"),
        Floor(2, frozenset("ad"), "tight"),
    ]
    with pytest.raises(Refusal, match="2 in tight"):
        waves.divide(members, ["1"], floors)
