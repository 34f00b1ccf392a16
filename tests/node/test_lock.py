from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._steps.progress import Locking, Progress

from tests.support import toy

OURS = {"run": "r2", "user": "ann", "controller": "desk", "pid": 7}


@pytest.mark.parametrize("text", ["", "{", "[]", '{"format": 1}', '{"format": 1, "run": "r1"}'])
def test_a_damaged_lock_holds_until_it_is_taken_on_purpose(tmp_path, text):
    toy.write(tmp_path, {"lock/holder.json": text})
    progress = Progress(SimpleNamespace(store=Store(tmp_path), call=SimpleNamespace(run="r2")))
    asked = {"holder": OURS, "pending": False, "stamp": {}}
    with pytest.raises(Refusal, match=r"damaged.*bi100_unlock"):
        progress.lock(Locking(stale="", **asked))
    progress.lock(Locking(stale=progress.lock_owner()["run"], **asked))
    progress.unlock()
    assert progress.lock_owner() == {}
