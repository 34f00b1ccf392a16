import base64
import hashlib
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions

import pytest

from lab import trees
from lab.cache import cached


def test_the_vendors_record_agrees_with_its_files(tmp_path):
    (vllm,) = distributions(path=[str(trees.vendor(tmp_path))])
    assert vllm.version == "0.6.3+corex.3.2.3"
    assert {file.locate() for file in vllm.files} == {path for path in tmp_path.rglob("*") if path.is_file()}
    for file in vllm.files:
        if file.name != "RECORD":
            assert base64.urlsafe_b64decode(file.hash.value + "=") == hashlib.sha256(file.read_binary()).digest()


def test_trees_are_private(tmp_path):
    (trees.release(tmp_path / "a") / "vllm/__init__.py").write_text("")
    assert (trees.release(tmp_path / "b") / "vllm/__init__.py").read_text()


def test_a_cached_folder_is_built_once_and_never_half(tmp_path):
    with pytest.raises(ZeroDivisionError):
        cached(tmp_path / "it", lambda draft: (draft / "half").write_text("") / 0)
    builds = []
    with ThreadPoolExecutor() as pool:
        folders = set(pool.map(lambda _: cached(tmp_path / "it", builds.append), range(8)))
    assert (folders, len(builds)) == ({tmp_path / "it"}, 1)
    assert not any((tmp_path / "it").iterdir())
