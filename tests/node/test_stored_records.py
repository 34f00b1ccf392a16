"""Each record of a server opens what earlier releases stored, and would store it the same."""

import json
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import formats, procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._probing.records import ProbeRecord
from ansible_collections.bi100.fleet.plugins.module_utils._serving.releases import Releases
from ansible_collections.bi100.fleet.plugins.module_utils._serving.service import RunningRecord

FROZEN = Path(__file__).resolve().parents[1] / "released"


@pytest.mark.parametrize(
    ("name", "record"), [("probe", ProbeRecord), ("releases", Releases), ("running", RunningRecord)]
)
def test_a_stored_document_survives_its_record(tmp_path, monkeypatch, name, record):
    paths = sorted(FROZEN.glob(f"**/servers/*/{name}.json"))
    assert paths
    for path in paths:
        stored = json.loads(path.read_bytes())
        monkeypatch.setattr(procs, "boot_id", lambda stored=stored: stored.get("boot_id"))
        record.read(Store(path.parent)).write(Store(tmp_path))
        assert json.loads((tmp_path / path.name).read_bytes()) == {**stored, "format": formats.current(name)}, path
