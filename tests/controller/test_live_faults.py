"""Which patches a live server has no need of, on the likeness of the vendor's build with a site's edits."""

import shutil
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.machine import Machine
from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import Settings
from ansible_collections.bi100.fleet.plugins.module_utils._patching.patcher import KEEP
from ansible_collections.bi100.fleet.plugins.module_utils._steps.live_faults import needless_patches
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import catalog

from lab import trees
from tests.support import field, patching

LOGITS, SEQUENCE = "vllm/model_executor/layers/logits_processor.py", "vllm/sequence.py"
OWN_PREFILL = [field.prefix_body(field.OWN_CALL), field.OWN_FALLBACK]
OWN_COPY = field.rewrite(field.OPS, r"ixf_F.copy_blocks[^\n]*", "pass")
OWN_SWAP = field.rewrite(field.OPS, r"ixf_F.swap_blocks[^\n]*", "pass")
GUARD = "if sampling_metadata.seq_groups is None:\n    return logits\n{old}"
SLICE = r"return self.data._cached_all_token_ids\[-num_new_tokens:\]"


@pytest.fixture(scope="module")
def vendor(tmp_path_factory):
    return trees.vendor(tmp_path_factory.mktemp("vendor"))


def lay_out(site, vendor, *steps):
    sources = field.read(vendor) | {path: (vendor / path).read_text(encoding="utf-8") for path in (LOGITS, SEQUENCE)}
    field.write(site, field.changed(sources, field.Change("by hand", list(steps))))
    (metadata,) = vendor.glob("*.dist-info")
    shutil.copytree(metadata, site / metadata.name, dirs_exist_ok=True)


@contextmanager
def server():
    """Only its start matters. Whatever is written in the block is clearly newer."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        time.sleep(0.15)
        yield next(process for process in procs.everyone() if process.pid == child.pid)


def needless(site, process, patched=True):
    node = SimpleNamespace(
        settings=Settings({"known_faults": catalog.FAULTS}),
        plan=patching.patcher(site).plan(KEEP, force=True),
        place=SimpleNamespace(machine=Machine()),
    )
    return needless_patches(node, process, patched, besides=())


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], set()),
        (OWN_PREFILL, {"prefill_dispatch"}),
        ([field.has_triton("HAS_TRITON = True")], {"prefill_dispatch"}),
        ([field.passed_prefix(field.CLEAR)], {"prefix_cache_fix"}),
        ([field.rewrite(LOGITS, "found_logits_processors = False", GUARD)], {"empty_logits"}),
        ([field.rewrite(SEQUENCE, SLICE, "{old} if num_new_tokens else []")], {"stream_usage"}),
        ([OWN_COPY, OWN_SWAP], {"block_ops"}),
        ([OWN_COPY], set()),
        ([field.OWN_DECODE], set()),
        ([field.add(field.PAGED, "def (")], set()),
    ],
)
def test_a_sites_own_mend_counts(tmp_path, vendor, steps, expected):
    lay_out(tmp_path / "site", vendor, *steps)
    with server() as process:
        assert needless(tmp_path / "site", process) == expected


def test_a_mend_that_came_after_the_servers_start_does_not_count(tmp_path, vendor):
    lay_out(tmp_path / "site", vendor)
    with server() as process:
        lay_out(tmp_path / "site", vendor, *OWN_PREFILL)
        assert needless(tmp_path / "site", process) == set()


def test_a_server_that_is_older_than_our_patches_has_the_originals(tmp_path, vendor):
    lay_out(tmp_path / "site", vendor, *OWN_PREFILL)
    with server() as process:
        patching.apply(tmp_path / "site", "prefill_dispatch", "prefix_cache_fix")
        assert needless(tmp_path / "site", process, patched=False) == {"prefill_dispatch"}
