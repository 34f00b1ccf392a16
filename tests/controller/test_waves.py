import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.waves import Member, divide, floor
from hypothesis import given, settings
from hypothesis import strategies as st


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
    assert divide(members, ["3"], floor("50%", 5)) == [["n0"], ["n1"], ["n2"], ["n3"]]
    with pytest.raises(Refusal, match="bi100_min_serving"):
        divide(members, ["3"], 4)


def test_a_node_that_is_down_goes_first_where_that_makes_room():
    assert divide(fleet(2, n1={"serving": False}), ["1"], 1) == [["n1"], ["n0"]]
    with pytest.raises(Refusal):
        divide(fleet(2, n1={"serving": False, "parked": True}), ["1"], 1)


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
        waves = divide(list(members.values()), ["1", str(size)], least)
    except Refusal:
        assert least
        return
    assert sorted(name for wave in waves for name in wave) == [name for name in members if members[name].pending]
    serving, seen = {name for name in members if members[name].serving}, set()
    for wave in waves:
        assert len(serving - set(wave)) >= min(least, len(serving))
        installs = {install for name in wave for install in members[name].shares}
        assert not installs & seen
        serving, seen = serving | set(wave), seen | installs
