"""Which rollout a rollback undoes, where the nodes' records leave doubt. tests/cycle plays the usual cases."""

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.past import Past, Stamp
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import folder, stored
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import undo

from tests.support import reports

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
