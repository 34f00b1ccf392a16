"""Which rollout a rollback undoes, where the nodes' records leave doubt. tests/cycle plays the usual cases."""

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.past import Past, Stamp
from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import ErrorCode, Job
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import folder, stored
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import undo
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.state import Error, HostRun, NodePlan

from tests.support import reports

REFUSED = Error(ErrorCode.REFUSED, "No.")
WITHOUT_ID = Past(touched=True, lacks_id=True)


def test_a_rollout_without_an_id_is_not_guessed():
    with pytest.raises(Refusal, match=r"rollout of a has no id.* bi100_rollback_to"):
        undo.choose({"a": WITHOUT_ID, "new": Past()})


def test_a_rollout_with_an_id_came_after_those_without():
    assert undo.choose({"a": Past(True, Stamp("r", 0)), "b": WITHOUT_ID}).spared == {"b"}


def test_where_no_rollout_has_changed_a_node_all_stay():
    assert undo.choose({"restarted": Past(touched=True), "new": Past()}).spared == {"restarted", "new"}


def test_the_reports_tell_of_a_later_rollout_on_a_node_that_cannot_be_read(tmp_path):
    kept = reports.kept()
    folder.write(kept, tmp_path)
    assert stored.changed_since(tmp_path, kept["started"] - 1, ["node2", "node3"]) == ["node2"]
    assert stored.changed_since(tmp_path, kept["started"], ["node2"]) == []


def host(name="a", job=Job.ROLLOUT, error=None, finished=None, attempt=None, generation="", **survey):
    """`finished` and `attempt` are a rollout's id and time."""
    past = Past(True, finished and Stamp(*finished), attempt and Stamp(*attempt, "w"), current_generation=generation)
    survey = NodePlan(**{"pending": True, "wanted": "w", "generation": "g", **survey})
    return HostRun(name, job, past=past, survey=survey, error=error)


@pytest.mark.parametrize(
    ("given", "changes"),
    [
        ({}, True),
        ({"job": Job.RETURN}, True),
        ({"job": Job.RESTART}, False),
        ({"job": Job.ROLLBACK}, False),
        ({"pending": False}, False),
        ({"same_release": True}, False),
    ],
)
def test_only_a_change_of_release_enters_a_nodes_history(given, changes):
    assert undo.changes_release(host(**given)) == changes


@pytest.mark.parametrize(
    ("own", "other", "continues"),
    [
        ({}, {"finished": ("r2", 9), "pending": False}, "r2"),
        ({}, {"finished": ("r1", 1)}, "r2"),
        ({}, {"finished": ("r1", 5), "pending": False}, "r2"),
        ({}, {"finished": ("r2", 5)}, ""),  # it changes again
        ({}, {"finished": ("r3", 9), "pending": False}, ""),
        ({"wanted": "another"}, {}, ""),
        ({"error": REFUSED}, {}, ""),
    ],
)
def test_a_run_finishes_the_rollout_that_left_its_nodes_waiting(own, other, continues):
    assert undo.continued([host(attempt=("r2", 5), **own), host("b", **other)]) == continues


@pytest.mark.parametrize(
    ("own", "peers", "missed"),
    [
        ({}, [("r2", 2, "g")], "r2"),
        ({}, [("r3", 3, "g"), ("r2", 2, "g")], "r3"),
        ({}, [("r2", 2, "g"), ("r3", 3, "other")], "r2"),
        ({}, [("r1", 1, "g"), ("r0", 0, "g")], None),
        ({"job": Job.ROLLOUT}, [("r2", 2, "g")], None),
        ({"same_release": True}, [("r2", 2, "g")], None),
        ({"error": REFUSED}, [("r2", 2, "g")], None),
    ],
)
def test_a_return_catches_up_with_the_last_rollout_that_brought_a_peer_to_the_same(own, peers, missed):
    returning = host(**{"job": Job.RETURN, "finished": ("r1", 1), **own})
    others = [host("b", finished=(rollout, time), generation=generation) for rollout, time, generation in peers]
    found = undo.caught_up([returning], [host("untouched"), *others])
    assert {name: stamp.rollout for name, stamp in found.items()} == ({"a": missed} if missed else {})


def test_the_plan_names_the_rollout_to_undo():
    assert undo.Undoing().note() == []
    assert "r1, which last ran at 1970-01-01 00:01 UTC" in undo.Undoing(rollout=Stamp("r1", 60)).note()[0]
