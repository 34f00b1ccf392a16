"""The names by which bi100_rollback_to finds a release."""

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.past import Stamp
from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import Goal
from ansible_collections.bi100.fleet.plugins.module_utils._serving.launch import Launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.releases import Release, Releases

ZERO = Release("0", Launch(found=True))


def release(flag, time=0):
    return Release("abc", Launch(command=["vllm", flag]), time=time)


def after(*flags):
    releases = Releases(ZERO, [ZERO])
    for time, flag in enumerate(flags, 1):
        releases = releases.awaiting(Stamp(f"run{time}", time)).arrived(Goal.INVENTORY, release(flag, time))
    return releases


def test_a_release_is_named_by_each_rollout_that_brought_it():
    releases = after("a", "b", "b", "a")
    assert list(releases.by_name()) == ["run4", "run2", "0"]  # the third left the node as it was
    found = [releases.target(Goal.ROLLBACK, name) for name in ("run1", "run2", "run4", "abc", "0")]
    assert found == [release("a"), release("b"), release("a"), release("a"), ZERO]
    with pytest.raises(Refusal, match=r"run3\. It has: previous, run4, run2, 0"):
        releases.target(Goal.ROLLBACK, "run3")


def test_a_rollback_keeps_the_names_and_their_order():
    releases = after("a", "b")
    back = releases.turning_back().arrived(Goal.ROLLBACK, releases.target(Goal.ROLLBACK, "run1"))
    assert (back.last_good, list(back.by_name())) == (release("a"), ["run2", "run1", "0"])


def test_older_records_get_names_that_tell_their_launches_apart():
    releases = Releases(ZERO, [ZERO, release("a", 1), release("b", 2)])
    assert [releases.target(Goal.ROLLBACK, name) for name in releases.by_name()] == [release("b"), release("a"), ZERO]
