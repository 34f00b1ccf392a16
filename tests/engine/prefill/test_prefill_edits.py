"""What the edits make vLLM's own functions do."""

import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from benchmarks.prefill_inputs import make_tokens, put

XFORMERS_IMPORTS = ("xformers", "xformers.ops.fmha.attn_bias", "vllm.attention.backends.utils")


def test_an_unknown_parameter_of_forward_prefix_is_refused(unpatched):
    unpatched.edit("attention/ops/paged_attn.py", "max_query_len: int,", "max_query_len: int, logit_cap: float,")
    with pytest.raises(Exception, match="logit_cap"):
        unpatched.patch()
    assert not (unpatched.site / "vllm/bi100_prefill").exists()


@pytest.mark.parametrize(("dtype", "block"), [(torch.float16, 32), (torch.float32, 16)])
def test_the_release_kernel_is_launched_with_the_set_tiles(unpatched, dtype, block):
    unpatched.patch(bi100_triton_block=32, bi100_triton_warps=2)
    kernel = unpatched.module("attention.ops.prefix_prefill")._fwd_kernel = mock.MagicMock()
    unpatched.kernel("release").run(unpatched.make([(64, 1)], dtype=dtype))
    options = kernel.__getitem__.return_value.call_args.kwargs
    assert (options["BLOCK_M"], options["BLOCK_N"], options["num_warps"]) == (block, block, 2)
    kernel.__getitem__.assert_called_once_with((1, 4, 64 // block))


def test_without_triton_tiles_the_release_kernel_keeps_its_own(unpatched):
    unpatched.patch("prefill_dispatch")
    (kernel,) = (kernel for kernel in unpatched.catalog.candidates(unpatched.geometry()) if kernel.module == "release")
    batch = unpatched.make()
    assert unpatched.error(kernel.run(batch), batch) < 3e-3


@pytest.fixture
def backend(engine, monkeypatch):
    """The patched xformers.py, over a stand-in for xformers."""
    for name in XFORMERS_IMPORTS:
        monkeypatch.setitem(sys.modules, name, mock.MagicMock(CommonMetadataBuilder=list))
    return engine.module("attention.backends.xformers")


@pytest.mark.parametrize("extras", [{}, {"alibi": True}, {"sliding_window": 5}], ids=str)
def test_wide_heads_avoid_the_dense_kernel(engine, backend, extras):
    batch = engine.make([(30, 0), (7, 0), (19, 0)], head_size=256, **extras)
    slopes = None if batch.alibi_slopes is None else batch.alibi_slopes.tolist()
    impl = backend.XFormersImpl(4, 256, 1 / 32, 2, slopes, batch.sliding_window or None, "auto")
    output = impl._run_memory_efficient_xformers_forward(*batch[:3], SimpleNamespace(seq_lens=[30, 7, 19]))
    assert engine.error(output, batch._replace(query=batch.query / 2)) < 3e-3  # the model's own scale holds
    assert not backend.xops.mock_calls


def test_a_dense_prefill_ends_with_the_bits_of_a_cache_hit(engine, backend):
    geometry = engine.geometry(head_size=256)
    tokens = make_tokens("normal", geometry, 90, 90, engine.device)
    impl = backend.XFormersImpl(4, 256, 1 / 16, 2, None, None, "auto")
    cold = impl._run_memory_efficient_xformers_forward(*tokens, SimpleNamespace(seq_lens=[90]))
    assert cold[80:].equal(engine.forward(put(tokens, engine.make([(10, 80)], head_size=256))))


@pytest.mark.parametrize(("head_size", "kind"), [(128, "DECODER"), (256, "ENCODER")])
def test_other_prefills_keep_the_dense_kernel(engine, backend, head_size, kind):
    batch = engine.make([(3, 0)], head_size=head_size)
    impl = backend.XFormersImpl(4, head_size, 1.0, 2, None, None, "auto")
    impl._run_memory_efficient_xformers_forward(*batch[:3], mock.MagicMock(), backend.AttentionType[kind])
    backend.xops.memory_efficient_attention_forward.assert_called_once()
