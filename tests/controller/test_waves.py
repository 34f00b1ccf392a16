import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import floors, waves
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.floors import Floor, Group
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.waves import Member
from hypothesis import given, settings
from hypothesis import strategies as st


def divide(members, sizes, least):
    return waves.divide(members, sizes, [Floor(least, frozenset(member.name for member in members))])


def fleet(size, **special):
    return [
        Member(**{"name": f"n{at}", "pending": True, "serving": True, **special.get(f"n{at}", {})})
        for at in range(size)
    ]


def test_a_canary_then_percentages_of_the_fleet():
    assert list(map(len, divide(fleet(40), ["1", "10%", "25%"], 0))) == [1, 4, 10, 10, 10, 5]


def test_only_nodes_that_need_a_change_take_part_and_an_interrupted_one_goes_first():
    assert divide(fleet(4, n0={"pending": False}, n3={"resumed": True}), ["1", "2"], 0) == [["n3"], ["n1", "n2"]]


def test_the_floor_counts_nodes_that_are_already_down():
    members = fleet(5, n4={"pending": False, "serving": False})
    assert divide(members, ["3"], 3) == [["n0"], ["n1"], ["n2"], ["n3"]]
    with pytest.raises(Refusal, match="bi100_min_serving"):
        divide(members, ["3"], 4)


def test_a_node_that_is_down_goes_first_where_that_makes_room():
    assert divide(fleet(2, n1={"serving": False}), ["1"], 1) == [["n1"], ["n0"]]
    with pytest.raises(Refusal):
        divide(fleet(2, n1={"serving": False, "parked": True}), ["1"], 1)


def test_a_node_outside_the_limit_counts_if_it_serves_and_sizes_no_wave():
    outside = {name: {"pending": False, "outside": True} for name in ("n2", "n3")}
    assert divide(fleet(4, **outside), ["50%"], 2) == [["n0"], ["n1"]]
    with pytest.raises(Refusal, match="3 of 4 would be seen to serve"):
        divide(fleet(4, n1={"pending": False}, n2={"pending": False, "outside": True, "serving": False}), ["1"], 3)


def test_each_pool_keeps_its_own_floor():
    pools = [Floor(1, frozenset({"n0", "n1"})), Floor(2, frozenset({"n2", "n3", "n4"}))]
    assert waves.divide(fleet(5), ["100%"], pools) == [["n0", "n2"], ["n1", "n3"], ["n4"]]


def test_the_first_size_goes_to_a_node_with_traffic():
    parked = {"serving": False, "parked": True}
    assert divide(fleet(3, n0=parked), ["1", "2"], 0) == [["n1"], ["n2", "n0"]]
    assert divide(fleet(4, n0={**parked, "resumed": True}), ["1", "2"], 0) == [["n0"], ["n1"], ["n2", "n3"]]


@pytest.mark.parametrize(
    ("values", "groups", "expected"),
    [
        ("0 0 0 0", [], {}),
        ("60% 60% 60% 60%", [], {"abcd": 3}),
        ("50% 50% 50% 50%", [("50%", "ab"), ("50%", "cd")], {"ab": 1, "cd": 1}),
        ("0 0 1 1", [("1", "cd")], {"cd": 1}),
        ("1 1 75% 75%", [("1", "ab"), ("75%", "abcd")], {"ab": 1, "abcd": 3}),
        ("1 1 2 2", [], {"ab": 1, "cd": 2}),  # variables of the hosts
        ("1 1 2 2", [(None, "abcd")], {"ab": 1, "cd": 2}),  # a template
        ("0 0 0 0", [("75%", "abcd")], {}),  # the play overrides the group
    ],
)
def test_a_floor_holds_for_the_group_that_sets_it(values, groups, expected):
    groups = [Group(hosts, value, frozenset(hosts)) for value, hosts in groups]
    found = floors.of(dict(zip("abcd", values.split(), strict=True)), groups)
    assert {"".join(sorted(floor.hosts)): floor.least for floor in found} == expected


@pytest.mark.parametrize("sizes", [[], ["0"], ["0%"], ["two"], ["-1"], ["101%"], ["1.5"]])
def test_a_malformed_size_is_refused(sizes):
    with pytest.raises(Refusal, match="bi100_waves"):
        divide(fleet(2), sizes, 0)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(st.booleans(), st.booleans(), st.sets(st.sampled_from("abcdefghij"), max_size=2)), max_size=9),
    st.integers(1, 4),
    st.integers(0, 3),
)
def test_any_schedule_keeps_the_floor_and_shared_installs_together(rows, size, least):
    members = {f"n{at}": Member(f"n{at}", row[0], row[1], shares=sorted(row[2])) for at, row in enumerate(rows)}
    try:
        found = divide(list(members.values()), ["1", str(size)], least)
    except Refusal:
        assert least
        return
    assert sorted(name for wave in found for name in wave) == [name for name in members if members[name].pending]
    serving, seen = {name for name in members if members[name].serving}, set()
    for wave in found:
        assert len(serving - set(wave)) >= min(least, len(serving))
        installs = {install for name in wave for install in members[name].shares}
        assert not installs & seen
        serving, seen = serving | set(wave), seen | installs
