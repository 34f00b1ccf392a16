"""A rollout's decisions, from the results that its steps give."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.action import balancer
from ansible_collections.bi100.fleet.plugins.module_utils._balancers.base import Standing
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure, Refusal
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs.settings import Settings
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import holder, policy, waves
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.floors import Floor
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.holder import Holder
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.state import (
    Error,
    HostRun,
    Phase,
    Schedule,
    Seat,
    Survey,
    Wishes,
)

DRAIN = ["progress lock", "progress drain", "haproxy drained", "idle"]
CHANGE = [*DRAIN, "service stopped", "patches", "probe", "service started", "smoke"]
CYCLE = [*CHANGE, "progress return", "haproxy restored", "progress returned"]
BROKE = {"failed": True, "kind": "failure", "msg": "It broke."}
UP = Standing("a", {"pool": "ready"}, up=True, parked=False)


def planned(name="a", standing=UP, **survey):
    survey = Survey(**{"pending": True, "reasons": ("2 files change",), **survey})
    return HostRun(
        name, wishes=Wishes(["1"]), survey=survey, serving=True, standing=standing, shown={"generation": "g"}
    )


def through(host, steps, target="inventory", **last):
    """The steps pass, and the last has this result."""
    for at, step in enumerate(steps, 1):
        host = host.after(step, target, {"balancer_before": {}, **(last if at == len(steps) else {})}, {})
    return host


def read_balancer(host, schedule, serving):
    """The action, with a stand-in for its module."""
    given, action = {"bi100_haproxy_socket": "socket"}, object.__new__(balancer.ActionModule)
    ledger = SimpleNamespace(
        schedule=lambda: schedule, save_serving=lambda *_: None, kept=lambda *_: {}, keep=lambda *_: None
    )
    vars(action).update(host=host.name, record=host, ledger=ledger, args={}, step="balancer")
    action.settings = Settings(given.get, given, {})
    action.call = lambda **_: {"balancer": vars(host.standing), "serving_servers": serving}
    action.perform()


def failed(steps, **last):
    host = through(planned(), steps, **BROKE | last)
    return replace(host, remedy=policy.remedy(host))


@pytest.mark.parametrize(
    ("steps", "result", "remedy"),
    [
        (["progress lock", "haproxy"], {}, "leave"),
        (DRAIN[:2], {}, "leave"),
        (DRAIN[:3], {}, "return"),
        (DRAIN, {}, "return"),
        *((CYCLE[:end], {}, "roll_back") for end in range(len(DRAIN) + 1, len(CYCLE) + 1)),
        ([*CYCLE, "smoke"], {}, "roll_back"),
        ([*CYCLE, "progress done"], {}, "roll_back"),
        (CHANGE, {"kind": "refusal"}, "roll_back"),
        (CHANGE, {"kind": "settings"}, "leave"),
        (CHANGE, {"kind": "unreachable"}, "leave"),
        (CHANGE, {"wedged": True}, "leave"),
        (CHANGE, {"locked_out": True}, "leave"),
    ],
)
def test_the_remedy_follows_from_how_far_the_node_got(steps, result, remedy):
    assert failed(steps, **result).remedy == remedy


def test_a_half_upgraded_node_whose_drain_fails_gets_no_traffic():
    assert policy.remedy(through(planned(resumed=True), DRAIN, **BROKE)) == "leave"


@pytest.mark.parametrize(
    ("host", "outcome", "message"),
    [
        (HostRun("a"), "not_reached", ""),
        (through(HostRun("a"), ["patches"]), "unchanged", ""),
        (through(HostRun("a"), ["patches"], changed=True), "upgraded", ""),
        (through(HostRun("a"), ["patches"], **BROKE | {"kind": "refusal"}), "refused", "It broke."),
        (planned(pending=False), "unchanged", ""),
        (through(planned(), ["progress lock"]), "not_reached", "2 files change"),
        (through(planned(), CYCLE), "failed", "The run ended in the middle"),
        (through(planned(), [*CYCLE, "progress done"]), "upgraded", ""),
        (through(planned(), [*CYCLE, "progress done"], "rollback"), "rolled_back", ""),
        (through(planned(), [*CYCLE, "progress done", "node_info"], **BROKE), "failed", "It broke."),
        (
            through(failed(CHANGE), [*CYCLE[1:], "progress done", "node_info"], "last_good", **BROKE),
            "failed",
            "It broke.",
        ),
        (failed(CHANGE, kind="refusal"), "failed", "The node is out of service. It broke."),
        (failed(CHANGE, kind="unreachable"), "unreachable", "The node is out of service."),
        (through(failed(CHANGE), [*CYCLE[1:], "progress done"], "last_good"), "rolled_back", "It broke."),
        (through(failed(DRAIN), ["progress returned", "progress done"], "last_good"), "failed", "It broke."),
        (
            through(failed([*CYCLE, "smoke"]), CHANGE[1:], "last_good", **BROKE | {"msg": "Again."}),
            "failed",
            "The node is out of service. It broke.\nThe rollback failed too: Again.",
        ),
    ],
)
def test_outcomes(host, outcome, message):
    found = policy.outcome(host, check_mode=False)
    assert (found[0], found[1][: len(message) or None]) == (outcome, message)


def test_a_failed_releases_verdicts_survive_its_rollback():
    host = through(failed(CHANGE, gate=["bad"], checks={"bad": 1}), CHANGE[1:], "last_good", gate=["good"], checks={})
    assert [host.shown[key] for key in ("gate", "rollback_gate", "checks")] == [["bad"], ["good"], {"bad": 1}]


@pytest.mark.parametrize(
    ("other", "skip_refused", "stale", "refusal"),
    [
        (planned("b"), False, [], None),
        (planned("b").failing(Error("refusal", "No.")), False, [], "The plan failed for b"),
        (planned("b").failing(Error("unreachable", "No.")), True, [], None),
        (planned("b", lock=Holder("r1", "ann", "desk", 7)), True, ["a"], "r1 holds the lock: ann on desk, process 7"),
        (planned("b", lock=Holder("r1", "ann", "desk", 7)), False, ["b"], None),
    ],
)
def test_a_run_starts_only_with_every_plan_and_no_live_lock(other, skip_refused, stale, refusal):
    with pytest.raises(Refusal, match=refusal) if refusal else nullcontext():
        policy.check_start([planned(), replace(other, wishes=Wishes(skip_refused=skip_refused))], stale)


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
    other = planned("b", shares=(install,)).failing(Error("failure", "No."))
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
    seats = {name: [Seat("haproxy", ("localhost", "socket"), "pool", name)] for name in "abcd"}
    floors = (Floor(2, frozenset("abcd")), Floor(5, frozenset("xyz")))
    schedule = Schedule(waves=(("a", "b"),), floors=floors, seats=seats, serving=frozenset("abcd"))
    host = replace(planned(standing=replace(UP, up="a" in serving)), phase=phase)
    with pytest.raises(Failure, match="leave 1 nodes") if stops else nullcontext():
        read_balancer(host, schedule, {"pool": list(serving), "another": ["d"]})


def test_the_floor_is_checked_on_each_instance():
    seats = {name: [Seat("haproxy", (host, "socket"), "", name) for host in ("lb1", "lb2")] for name in "ab"}
    schedule = Schedule(waves=(("a",),), floors=(Floor(1, frozenset("ab")),), seats=seats, serving=frozenset("ab"))
    host = replace(planned(), phase=Phase.LOCKED)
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
        replace(planned("c"), wishes=Wishes(["1"], "0", 9, True)),
    ]
    found = policy.schedule(hosts)
    assert (found.waves, found.canary, found.soak, found.confirm) == ((("a",), ("b",), ("c",)), 1, 9, True)
    with pytest.raises(Refusal, match="bi100_waves differs between c and d"):
        policy.schedule([*hosts, replace(planned("d"), wishes=Wishes(["2"]))])


@pytest.mark.parametrize(
    ("standing", "complaint"),
    [(UP, None), (replace(UP, up=False), "for down"), (replace(UP, states={"pool": "maint"}), "and not as")],
)
def test_after_a_run_the_balancer_must_show_the_node_as_it_stood(standing, complaint):
    host = replace(through(planned(), [*CYCLE, "progress done"]), stood=UP.states, standing=standing)
    with pytest.raises(Failure, match=complaint) if complaint else nullcontext():
        read_balancer(host, Schedule(), {})


@pytest.mark.parametrize(
    ("differs", "ended"),
    [({}, True), ({"pid": 1}, False), ({"controller": "another"}, False), ({"space": "another container"}, False)],
)
def test_a_lock_is_taken_only_from_a_process_that_is_seen_to_be_gone(differs, ended):
    assert holder.has_ended(replace(holder.this_run("r1"), **{"pid": 2**22 + 1, **differs})) == ended


@pytest.mark.parametrize(("standing", "expected"), [(UP, True), (replace(UP, up=False), False)])
def test_a_new_server_must_come_up_in_the_balancer_and_an_old_one_only_if_it_was(standing, expected):
    host = through(planned(standing=standing), CHANGE)
    assert (host.should_be_up, host.failing(Error("failure", "No.")).should_be_up) == (True, expected)
