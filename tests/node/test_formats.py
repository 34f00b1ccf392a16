"""Stored documents are brought up to date as they are loaded."""

import json

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import formats
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store


def through(number):
    return lambda document: {"through": [*document["through"], number]}


@pytest.fixture(autouse=True)
def two_migrations(monkeypatch):
    monkeypatch.setitem(formats.MIGRATIONS, "sample", [through(2), through(3)])


@pytest.mark.parametrize(("stored", "steps"), [(1, [2, 3]), (2, [3]), (3, [])])
def test_a_document_takes_each_later_step_in_order_and_its_file_stays(tmp_path, stored, steps):
    text = json.dumps({"format": stored, "through": []})
    (tmp_path / "sample.json").write_text(text)
    assert Store(tmp_path).load("sample") == {"through": steps}
    assert (tmp_path / "sample.json").read_text() == text


def test_each_kind_has_its_own_number(tmp_path):
    Store(tmp_path).save("sample", {})
    Store(tmp_path).save("other", {})
    Store(tmp_path, kind="sample").save("any-name", {})
    written = {path.stem: json.loads(path.read_text())["format"] for path in tmp_path.iterdir()}
    assert written == {"sample": 3, "other": 1, "any-name": 3}


@pytest.mark.parametrize("number", [4, 0, "1", None])
def test_an_unknown_format_is_refused(tmp_path, number):
    (tmp_path / "sample.json").write_text(json.dumps({"format": number}))
    with pytest.raises(Refusal, match=f"sample.json has format {number}, and this release reads 3"):
        Store(tmp_path).load("sample")
