"""Rollbacks over state in which rollouts left no id. tests/controller/test_sequences.py has those that did."""

from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.past import Past, Stamp
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._serving.releases import Release, Releases
from ansible_collections.bi100.fleet.plugins.module_utils._steps import look
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import report
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import undo

from tests.support import reports


def past(good, back_to, folder):
    """`good` has a digit for each generation, which is also its time."""
    kept = {each: Release(each, None, time=int(each)) for each in "0123"}
    releases = Releases(kept["0"], [kept[each] for each in good], kept[back_to])
    return Past.load(look.past(SimpleNamespace(releases=releases, store=Store(folder))).dump())


@pytest.mark.parametrize(
    ("a", "b", "refusal"),
    [
        (("012", "1"), ("012", "1"), None),
        (("012", "1"), ("01", "1"), None),  # the rollout halted
        (("021", "1"), ("01", "1"), None),  # and was undone
        (("012", "1"), ("01", "0"), "a would go back from 2 to 1; b would go back from 1 to 0. Choose with --limit"),
        (("021", "1"), ("01", "0"), "a would stay at 1; b would go back"),
        (("012", "2"), ("012", "2"), "Name a generation in bi100_rollback_to: 1, 0"),  # a hotfix failed
    ],
)
def test_a_rollback_goes_on_only_where_one_rollout_explains_the_nodes(tmp_path, a, b, refusal):
    pasts = {"a": past(*a, tmp_path), "b": past(*b, tmp_path), "new": Past()}
    if refusal:
        with pytest.raises(Refusal, match=refusal):
            undo.choose(pasts)
    else:
        assert undo.choose(pasts).spared == {"new"}


def test_a_rollout_with_an_id_came_after_those_without(tmp_path):
    assert undo.choose({"a": Past(True, Stamp("r", 0)), "b": past("01", "0", tmp_path)}).spared == {"b"}


def test_the_reports_tell_of_a_later_rollout_on_a_node_that_cannot_be_read(tmp_path):
    kept = reports.kept()
    report.write(kept, tmp_path)
    assert report.changed_since(tmp_path, kept["started"] - 1, ["node2", "node3"]) == ["node2"]
    assert report.changed_since(tmp_path, kept["started"], ["node2"]) == []
