"""The ledger, which a step and its heartbeat write at the same time."""

from concurrent.futures import ThreadPoolExecutor

from ansible import constants
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.ledger import Ledger


def test_threads_never_get_each_others_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "DEFAULT_LOCAL_TMP", str(tmp_path))
    ledger = Ledger()

    def keep(number):
        ledger.keep(f"host{number}", "line", {"number": number})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(keep, range(2000)))
    assert [ledger.kept(f"host{number}", "line")["number"] for number in range(2000)] == list(range(2000))
