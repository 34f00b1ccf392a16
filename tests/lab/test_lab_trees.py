import base64
import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions

import pytest

from lab import trees
from lab.cache import cached
from lab.fleet import Lab
from tests.support.fleet import contents


def installed(site):
    """The version of the vLLM in `site`, once its RECORD has been held against its files."""
    (vllm,) = distributions(path=[str(site)])
    assert {file.locate() for file in vllm.files} == {path for path in site.glob("vllm*/**/*") if path.is_file()}
    for file in vllm.files:
        if file.name != "RECORD":
            assert base64.urlsafe_b64decode(file.hash.value + "=") == hashlib.sha256(file.read_binary()).digest()
    return vllm.version


def test_the_vendors_record_agrees_with_its_files(tmp_path):
    assert installed(trees.vendor(tmp_path)) == "0.6.3+corex.3.2.3"


def test_each_node_gets_a_copy_of_a_real_tree(tmp_path):
    package = shutil.move(trees.vendor(tmp_path / "site") / "vllm", tmp_path / "from gpu-07")
    (package / "own_kernel.so").write_bytes(b"\x7fELF")
    with Lab(tmp_path / "lab").up(nodes=2, start=False, tree=package) as lab:
        for node in lab.nodes:
            assert contents(node.site / "vllm") == contents(package)
            assert installed(node.site) == "0.6.3+corex.3.2.3"


def test_a_release_is_known_by_the_metadata_beside_it(tmp_path):
    site = trees.release(tmp_path / "site")
    assert installed(trees.real(tmp_path / "copy", site)) == "0.6.3"
    shutil.rmtree(site / "vllm-0.6.3.dist-info")
    with pytest.raises(ValueError, match="dist-info folder beside it"):
        trees.find(site)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("version.py", '__version__ = "0.6.30"\n', "is vLLM 0.6.30, and the lab runs only 0.6.3"),
        ("version.py", "\ufeff__version__ = version = '0.7.3+corex.4.1'\r\n", r"is vLLM 0.7.3\+corex.4.1,"),
        ("_custom_ops.py", None, "is not vLLM 0.6.3: there is no .*_custom_ops.py"),
    ],
)
def test_another_folder_is_refused_by_name(tmp_path, file, text, message):
    path = trees.vendor(tmp_path / "site") / "vllm" / file
    path.write_text(text, encoding="utf-8") if text else path.unlink()
    with pytest.raises(ValueError, match=f"{tmp_path}/site.* {message}"):
        Lab(tmp_path / "lab").up(nodes=1, tree=tmp_path / "site")
    assert not (tmp_path / "lab").exists()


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
