import asyncio
import importlib
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels import trees
from tests.kernels.trees import DEVICE

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:triton.runtime.interpreter")

CHECK = "flashinfer.sparse_check"
MASK = torch.tensor([[[0, 1, 1], [1, 0, 1]]], dtype=torch.bool)
SIZES = torch.tensor([[2, 1, 3]], dtype=torch.int32)
EXPANDED = ([0, 4, 9], [2, 3, 4, 5, 0, 1, 3, 4, 5])

one_release = pytest.mark.parametrize("release", ["0.6.18"], indirect=True)


@pytest.fixture(scope="module", params=["0.6.18", "0.5.3", "0.7.8"])
def release(request):
    with trees.patched("flashinfer-python", request.param) as site:
        names = ("sparse", "sparse_patch", "sparse_indices")
        yield SimpleNamespace(
            **{name: importlib.import_module(f"flashinfer.{name}") for name in names},
            stock=trees.stock("flashinfer-python", request.param, "flashinfer.sparse"),
            verdicts=Path(json.loads((site / "flashinfer/sparse_stamp.json").read_text())["runtime_dir"], "verdicts"),
        )


@pytest.fixture
def triton(release):
    """A spy on the Triton kernel, in a process that has not yet chosen its path."""
    indices = release.sparse_indices
    with (
        mock.patch.dict(release.sparse_patch._fallback_reasons, clear=True),
        mock.patch.object(indices, "write_with_triton", wraps=indices.write_with_triton) as spy,
    ):
        yield spy
    shutil.rmtree(release.verdicts, ignore_errors=True)


def plan(sparse, mask=MASK, sizes=SIZES):
    """The real plan(), with a stand-in for the compiled attention module."""
    wrapper = sparse.VariableBlockSparseAttentionWrapper(torch.empty(1, device=DEVICE), backend="fa2")
    heads = len(mask)
    row_sizes = torch.ones(mask.shape[:2], dtype=torch.int32, device=DEVICE)
    with mock.patch.object(sparse, "get_batch_prefill_module"):
        wrapper.plan(mask.to(DEVICE), row_sizes, sizes.to(DEVICE), heads, heads, 128)
    tables = wrapper._paged_kv_indptr_buf, wrapper._paged_kv_indices_buf
    assert all(table.dtype == torch.int32 and table.is_contiguous() for table in tables)
    return tuple(table.tolist() for table in tables)


def plan_patched(release, *args):
    with release.sparse_patch.flashinfer_patch_enabled():
        return plan(release.sparse, *args)


@pytest.mark.parametrize("writer", ["write_with_triton", "write_with_torch"])
@settings(max_examples=10, derandomize=True, database=None, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(1, 7)),
    longest=st.sampled_from([2, 130, 600]),
    density=st.floats(0.1, 1),
    mask_dtype=st.sampled_from([torch.bool, torch.int32]),
    size_dtype=st.sampled_from([torch.int32, torch.int64]),
    transposed=st.booleans(),
    seed=st.integers(0, 2**16),
)
def test_indices_equal_the_stock_ones(
    release, writer, shape, longest, density, mask_dtype, size_dtype, transposed, seed
):
    random = torch.Generator().manual_seed(seed)
    mask = (torch.rand(shape, generator=random) < density).to(mask_dtype)
    sizes = torch.randint(longest + 1, shape[::2], generator=random, dtype=size_dtype)
    mask[0, 0, 0], sizes[0, 0] = 1, longest  # the release can't expand an empty mask
    if transposed:
        mask, sizes = mask.mT.contiguous().mT, sizes.mT.contiguous().mT
    with mock.patch.object(release.sparse_patch, "write", wraps=getattr(release.sparse_indices, writer)) as write:
        assert plan_patched(release, mask, sizes) == plan(release.stock, mask, sizes)
    write.assert_called_once()


def test_an_all_false_mask_gives_no_indices(release):
    with pytest.raises(IndexError):
        plan(release.stock, torch.zeros_like(MASK))
    assert plan_patched(release, torch.zeros_like(MASK)) == ([0, 0, 0], [])


def test_only_the_patch_keeps_the_indices_off_the_host(release):
    def copies(run):
        to = mock.Mock(wraps=torch.Tensor.to)
        with mock.patch.object(torch.Tensor, "to", lambda *args, **kwargs: to(*args, **kwargs)):
            run()
        return sum(call.args[1:] == ("cpu",) and len(call.args[0]) == len(EXPANDED[1]) for call in to.mock_calls)

    assert (copies(lambda: plan(release.sparse)), copies(lambda: plan_patched(release))) == (1, 0)


@one_release
@pytest.mark.parametrize(
    ("mask", "sizes", "message"),
    [
        ([[[1], [1]]], [[2**30]], "selects 2147483648 indices"),
        ([[[0, 0, 1]]], [[2**30, 2**30, 1]], "into 2147483649 tokens"),
        ([[[1, 1]]], [[5, -1]], "negative size -1"),
        ([[[1]], [[1]]], [[5]], r"got \[2, 1, 1\] and \[1, 1\]"),
    ],
)
def test_bad_sizes_are_refused_before_allocating(release, mask, sizes, message):
    mask, sizes = torch.tensor(mask, dtype=torch.bool), torch.tensor(sizes, dtype=torch.int32)
    with mock.patch.object(torch, "empty") as empty, pytest.raises(ValueError, match=message):
        release.sparse_patch.expand(mask, sizes)
    empty.assert_not_called()


@one_release
def test_switches_and_their_reasons(release, triton, monkeypatch, caplog):
    patch = release.sparse_patch
    assert plan(release.sparse) == EXPANDED
    assert (triton.call_count, caplog.text) == (0, "")
    monkeypatch.setenv("SVG_FLASHINFER_PATCH_DEBUG", "1")
    assert plan_patched(release) == plan(release.sparse) == EXPANDED
    assert triton.call_count == 1
    assert patch.apply_flashinfer_patch() is True
    monkeypatch.setenv("SVG_DISABLE_FLASHINFER_PATCH", "1")
    assert plan_patched(release) == EXPANDED
    assert triton.call_count == 1
    logger = mock.Mock()
    assert patch.apply_flashinfer_patch(logger) is False
    logger.info.assert_called_once()
    for reason in ("triton:", "outside flashinfer_patch_enabled()", "SVG_DISABLE_FLASHINFER_PATCH is set"):
        assert reason in caplog.text


@one_release
def test_it_is_not_in_place_on_a_stock_file(release, monkeypatch):
    monkeypatch.setitem(sys.modules, "flashinfer.sparse", release.stock)
    assert release.sparse_patch.apply_flashinfer_patch() is False


@one_release
def test_the_context_belongs_to_its_thread_and_task(release):
    patch = release.sparse_patch

    async def observe(enable):
        if not enable:
            return patch.is_on()
        with patch.flashinfer_patch_enabled():
            await asyncio.sleep(0)
            return patch.is_on()

    async def both():
        return await asyncio.gather(observe(True), observe(False))

    assert asyncio.run(both()) == [True, False]
    with patch.flashinfer_patch_enabled(), ThreadPoolExecutor() as pool:
        with pytest.raises(KeyError), patch.flashinfer_patch_enabled():
            raise KeyError
        assert patch.is_on()
        assert not pool.submit(patch.is_on).result()
    assert not patch.is_on()


@one_release
def test_an_exception_moves_it_to_pytorch_for_good(release, triton):
    triton.side_effect = RuntimeError("no compiler")
    assert plan_patched(release) == plan_patched(release) == EXPANDED
    assert triton.call_count == 1


@one_release
@pytest.mark.parametrize(
    ("fault", "card", "request_", "verdict", "passed"),
    [
        (None, "H100", {}, "ok", True),
        (lambda indices, *_: indices.zero_(), "H100", {}, "wrong", False),
        (RuntimeError("no compiler"), "H100", {}, "error", True),
        (None, "Iluvatar BI-V100", {}, "not_tried", True),
        (None, "Iluvatar BI-V100", {"risky": True}, "ok", True),
        (None, "H100", {"hung": [{"card": "H100", "family": "triton"}]}, "not_tried", True),
        (None, "H100", {"hung": [{"card": "A100", "family": "triton"}]}, "ok", True),
        (None, "H100", {"budget": 0}, "not_tried", True),
    ],
)
def test_serving_takes_the_path_that_the_check_reported(release, triton, fault, card, request_, verdict, passed):
    triton.side_effect = fault
    with mock.patch("flashinfer.bi100_verdicts.card", return_value=card):
        *events, done = trees.run_check(CHECK, **request_)
        assert (events[-1]["verdict"], done["passed"]) == (verdict, passed)
        assert done["path"] == ("triton" if verdict == "ok" else "fallback")
        assert triton.called is (verdict != "not_tried")

        release.verdicts.mkdir(parents=True, exist_ok=True)
        for event in events:
            if event["event"] == "verdict" and event["verdict"] != "not_tried":
                (release.verdicts / f"{event['fingerprint']}.json").write_text(json.dumps(event))
        triton.reset_mock()
        assert plan_patched(release) == EXPANDED
        assert triton.called is (verdict == "ok")


@one_release
def test_an_unchecked_bi_v100_serves_on_pytorch(release, triton):
    with mock.patch("flashinfer.bi100_verdicts.card", return_value="Iluvatar BI-V100"):
        assert plan_patched(release) == EXPANDED
    triton.assert_not_called()


@one_release
def test_a_known_hang_is_repeated_without_a_launch(release, triton):
    known = {release.sparse_patch.fingerprint("triton", DEVICE): {"verdict": "hung", "reason": "missed its deadline"}}
    *_, verdict, done = trees.run_check(CHECK, known=known)
    assert (verdict["verdict"], done["passed"], done["path"], triton.called) == ("hung", True, "fallback", False)


@one_release
def test_without_triton_the_path_is_the_fallback(release, triton, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    *_, verdict, done = trees.run_check(CHECK)
    assert (verdict["verdict"], done["passed"], done["path"]) == ("unavailable", True, "fallback")
    assert plan_patched(release) == EXPANDED
    triton.assert_not_called()


@one_release
def test_the_check_fails_where_plan_misses_the_patch(release, monkeypatch):
    monkeypatch.setattr(importlib.import_module(CHECK), "sparse", release.stock)
    *_, verdict, done = trees.run_check(CHECK)
    assert (verdict["verdict"], done["passed"]) == ("wrong", False)


def test_the_check_passes(release):
    done = trees.run_check(CHECK)[-1]
    assert (done["passed"], done["path"]) == (True, "triton"), done
