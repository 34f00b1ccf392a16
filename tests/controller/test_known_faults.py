"""Which selections leave the likeness of the vendor's build with a fault that kills its server."""

import pytest

from lab import trees
from tests.support import patching

CHUNKS, CACHE = "chunked_prefill", "prefix_caching"


@pytest.fixture(scope="module")
def patcher(tmp_path_factory):
    return patching.patcher(trees.vendor(tmp_path_factory.mktemp("site")))


@pytest.mark.parametrize(
    ("names", "features", "missing"),
    [
        (["triton_tiles"], [], []),
        (["triton_tiles"], [CHUNKS], ["prefill_dispatch"]),
        ([], [CACHE], ["prefill_dispatch"]),
        (["triton_import"], [CACHE], []),
        (["prefill_dispatch"], [CHUNKS, CACHE], ["prefix_cache_fix"]),
        (None, [CHUNKS, CACHE, "several_ranks"], []),
    ],
)
def test_fault_depends_on_the_selection_and_on_what_the_server_uses(patcher, names, features, missing):
    faults = patcher.plan(patching.selection(patches=names)).faults(features)
    assert [fault.split()[3].rstrip(",") for fault in faults] == missing
