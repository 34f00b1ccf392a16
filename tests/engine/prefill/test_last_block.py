"""The tokens after a prompt's last block boundary have the same bits however the prompt reached the kernel."""

import pytest
import torch

from benchmarks.prefill_inputs import make_tokens, put

CUDA = torch.cuda.is_available()
# torch 2.1 has no float16 products on a CPU.
DTYPES = [torch.bfloat16] + [torch.float16] * (CUDA or torch.__version__ >= "2.2")
OPTIONS = {"paged": {"rows": 64, "keys": 32, "warps": 4, "stages": 2}}


def last_block_of(engine, name, tokens, geometry, context, length=None, neighbours=()):
    """Return what a kernel gives for the prompt's last block, in the chunk from `context` to `length`."""
    boundary = (len(tokens.key) - 1) // geometry.block_size * geometry.block_size
    length = length or len(tokens.key)
    batch = engine.synthetic.make_batch(geometry, [*neighbours, (length - context, context)], engine.device)
    output = engine.kernel(name).run(put(tokens, batch, len(neighbours)), **OPTIONS.get(name, {}))
    return output[max(boundary, context) - length :]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("length", "scratch_mib"), [(7, 256), (96, 256), (651, 256), (651, 1)])
def test_cold_cached_chunked_and_batched_agree(engine, dtype, length, scratch_mib):
    engine.settings.SCRATCH_MIB = scratch_mib
    engine.kernel("half").FEWEST_SCORES = engine.kernel("half").FEWEST_ROWS = 0
    geometry = engine.geometry(dtype=dtype)
    tokens = make_tokens("queries times 2", geometry, length, length, engine.device)
    boundary = (length - 1) // 16 * 16
    cached = last_block_of(engine, "safe", tokens, geometry, boundary)
    for name in ("safe", "half"):
        for context in (0, boundary // 32 * 16, max(0, boundary - 5), boundary):
            assert torch.equal(last_block_of(engine, name, tokens, geometry, context), cached), (name, context)
        assert torch.equal(last_block_of(engine, name, tokens, geometry, boundary, neighbours=[(9, 40)]), cached)
        before_cut = last_block_of(engine, name, tokens, geometry, 0, boundary + 3)
        after_cut = last_block_of(engine, name, tokens, geometry, boundary + 3)
        assert torch.equal(torch.cat([before_cut, after_cut]), cached), name


@pytest.mark.parametrize("name", ["fused", "paged", "release"])
def test_the_other_kernels_give_the_same_bits(engine, name):
    geometry = engine.geometry(heads=2, kv_heads=1, dtype=torch.float32)
    tokens = make_tokens("queries times 2", geometry, 43, 43, engine.device)
    cached = last_block_of(engine, "safe", tokens, geometry, 32)
    assert torch.equal(last_block_of(engine, name, tokens, geometry, 0), cached)


@pytest.mark.gpu
@pytest.mark.skipif(not CUDA, reason="needs a CUDA device")
@pytest.mark.parametrize("length", [8005, 100011])
def test_they_agree_at_a_servers_sizes(engine, length):
    geometry = engine.geometry(kv_heads=1, head_size=256)
    tokens = make_tokens("queries times 2", geometry, length, length, engine.device)
    cached = last_block_of(engine, "safe", tokens, geometry, length // 16 * 16)
    for name in ("safe", "half", "fused", "paged"):
        for context in (length // 8192 * 8192, length // 16 * 16 - 4096):
            assert torch.equal(last_block_of(engine, name, tokens, geometry, context), cached), (name, context)
