"""Each kernel against float64. In every batch the blocks are shuffled, and unused slots hold NaN."""

import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

RAGGED = [(21, 35), (1, 0), (4, 70), (18, 16)]
TILES = {"rows": 64, "keys": 32, "warps": 4, "stages": 2}
CUDA = torch.cuda.is_available()
# torch 2.1 has no float16 attention or products on a CPU.
FUSED_DTYPE = torch.float16 if CUDA else torch.float32
HALF_DTYPES = [torch.bfloat16] + [torch.float16] * (CUDA or torch.__version__ >= "2.2")
ROUNDING = {torch.float32: 1e-5, torch.float16: 1.5e-3, torch.bfloat16: 1e-2}


def random_shape(generator):
    count = generator.choice([1, 2, 5, 12])
    return [(generator.choice([1, 2, 17, 90]), generator.choice([0, 1, 16, 47, 300, 900])) for _ in range(count)]


def test_the_reference_is_plain_attention(engine):
    batch = engine.make([(5, 19)], dtype=torch.float32, heads=2)
    slots = [(batch.block_tables[0, position // 16], position % 16) for position in range(19)]
    keys = torch.stack([batch.key_cache[block, :, :, slot].flatten(1) for block, slot in slots] + list(batch.key))
    values = torch.stack([batch.value_cache[block, :, :, slot] for block, slot in slots] + list(batch.value))
    query, keys, values = (tensor.cpu().double().transpose(0, 1) for tensor in (batch.query, keys, values))
    expected = torch.nn.functional.scaled_dot_product_attention(query, keys, values, torch.ones(5, 24).tril(19).bool())
    torch.testing.assert_close(engine.synthetic.reference(batch), expected.transpose(0, 1))
    assert batch.key_cache.isnan().any() and batch.value_cache.isnan().any()


@pytest.mark.parametrize("scratch_mib", [1, 256])
def test_safe_is_right_on_random_batches(engine, scratch_mib):
    engine.settings.SCRATCH_MIB = scratch_mib
    generator = random.Random(scratch_mib)
    for head_size in engine.module("attention.ops.paged_attn").PagedAttention.get_supported_head_sizes() * 3:
        heads, kv_heads = generator.choice([(1, 1), (4, 1), (6, 2), (3, 3)])
        batch = engine.make(
            random_shape(generator),
            sharpness=generator.choice([1, 8]),
            heads=heads,
            kv_heads=kv_heads,
            head_size=head_size,
            dtype=generator.choice(list(ROUNDING)),
            block_size=generator.choice([8, 16, 32]),
            kv_cache_dtype=generator.choice(["auto", "fp8", "fp8_e5m2"]) if head_size % 16 == 0 else "auto",
            sliding_window=generator.choice([0, 0, 1, 20, 400]),
            alibi=generator.random() < 0.4,
        )
        error = engine.error(engine.kernel("safe").run(batch), batch)
        assert error < max(1e-4, ROUNDING[batch.query.dtype]), (batch.geometry, batch.lengths)


@pytest.mark.parametrize("scratch_mib", [4, 256])
def test_fused_is_right_on_random_batches(engine, scratch_mib):
    engine.settings.SCRATCH_MIB = scratch_mib
    generator = random.Random(scratch_mib)
    for shape in [[(33, 40)] * 3, [(5, 16), (9, 16)], [(700, 200)], *(random_shape(generator) for _ in range(12))]:
        batch = engine.make(shape, sharpness=8, dtype=FUSED_DTYPE, kv_heads=generator.choice([1, 2]))
        assert engine.error(engine.kernel("fused").attend(batch), batch) < max(1e-4, ROUNDING[FUSED_DTYPE]), shape


@pytest.mark.parametrize("scratch_mib", [1, 256])
def test_half_is_right_on_random_batches(engine, scratch_mib):
    engine.settings.SCRATCH_MIB = scratch_mib
    generator = random.Random(scratch_mib)
    for head_size in engine.module("attention.ops.paged_attn").PagedAttention.get_supported_head_sizes():
        heads, kv_heads = generator.choice([(1, 1), (4, 1), (6, 2), (3, 3)])
        engine.kernel("half_panel").TILE_ROWS = generator.choice([13 * heads, 8192])
        engine.kernel("half_panel").MOST_KEYS = generator.choice([32, 32768])
        batch = engine.make(
            [(min(new, 45), min(cached, 200)) for new, cached in random_shape(generator)[:3]],
            sharpness=generator.choice([1, 8, 40]),
            heads=heads,
            kv_heads=kv_heads,
            head_size=head_size,
            dtype=generator.choice(HALF_DTYPES),
            block_size=generator.choice([8, 16, 32]),
        )
        error = engine.error(engine.kernel("half").attend(batch), batch)
        assert error < 1.5 * ROUNDING[batch.query.dtype], (batch.geometry, batch.lengths)


def test_fused_declines_keys_that_outgrow_the_budget(engine):
    engine.settings.SCRATCH_MIB = 1
    with pytest.raises(engine.batch.OverBudget):
        engine.kernel("fused").run(engine.make([(4, 3000)]))


@pytest.mark.parametrize(
    ("shape", "changes"),
    [
        (RAGGED, {}),
        ([(3, 400)], {"kv_heads": 1, "head_size": 256}),
        ([(2, 300), (2, 0), (1, 128)], {"kv_heads": 1, "block_size": 8}),
        ([(45, 33)], {"heads": 3, "kv_heads": 1, "head_size": 80, "block_size": 32}),
        ([(7, 50)], {"heads": 2, "head_size": 120, "dtype": torch.float32}),
    ],
    ids=["ragged", "split context", "empty shares", "odd sizes", "float32"],
)
@pytest.mark.parametrize("packing_rows", [1, 2048], ids=["packed", "in place"])
def test_paged_is_right(engine, shape, changes, packing_rows):
    engine.kernel("paged").PACKING_ROWS = packing_rows
    batch = engine.make(shape, **changes)
    assert engine.error(engine.kernel("paged").attend(batch, **TILES), batch) < 3e-3


def test_paged_packs_only_the_keys_that_fit(engine):
    engine.kernel("paged").PACKING_ROWS = engine.settings.SCRATCH_MIB = 1
    batch = engine.make([(2, 1700)], heads=1, kv_heads=1, head_size=256)
    with LargestTensor() as seen:
        output = engine.kernel("paged").attend(batch, **TILES | {"keys": 128, "stages": 1})
    assert 1 << 19 < seen.largest < 1700 * 512
    assert engine.error(output, batch) < 3e-3


@pytest.mark.parametrize(
    "changes", [{}, {"alibi": True}, {"sliding_window": 12}, {"kv_cache_dtype": "fp8_e5m2"}], ids=str
)
def test_safe_gives_what_the_release_kernel_gives(engine, changes):
    batch = engine.make([(9, 35), (3, 0)], **changes)
    assert engine.synthetic.worst_error(engine.kernel("safe").run(batch), engine.kernel("release").attend(batch)) < 3e-3


@pytest.mark.parametrize("name", ["safe", "half", "fused", "paged"])
def test_padding_in_the_block_table_is_never_followed(engine, name):
    batch = engine.make([(2, 5), (2, 70), (2, 99)], dtype=HALF_DTYPES[-1] if name == "half" else FUSED_DTYPE)
    batch.block_tables[0, 1:] = 1 << 30
    batch.block_tables[1, 5:] = 1 << 30
    assert engine.error(engine.kernel(name).attend(batch, **TILES if name == "paged" else {}), batch) < 2e-2


class LargestTensor(TorchDispatchMode):
    largest = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not any(ret.alias_info for ret in operation._schema.returns):
            self.largest = max(self.largest, result.untyped_storage().nbytes())
        return result


def test_safe_makes_no_tensor_larger_than_the_budget(engine):
    engine.settings.SCRATCH_MIB = 2
    batch = engine.make([(200, 9000)])
    with LargestTensor() as seen:
        engine.kernel("safe").run(batch)
    assert 1 << 18 < seen.largest < 2 << 20


@pytest.mark.gpu
@pytest.mark.skipif(not CUDA, reason="needs a CUDA device")
@pytest.mark.parametrize("lengths", [[262144], [262143, 5, 40000]], ids=len)
@pytest.mark.parametrize(("heads", "kv_heads", "head_size"), [(4, 1, 256), (32, 8, 128)])
def test_decode_stays_within_the_setting(engine, lengths, heads, kv_heads, head_size):
    step = engine.step(lengths, heads=heads, kv_heads=kv_heads, head_size=head_size)
    expected = engine.synthetic.reference(step, device="cuda")
    for name in ("decode_safe", "decode_half", "decode_split"):
        torch.cuda.reset_peak_memory_stats()
        output = engine.kernel(name).run(step)
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() <= 256 << 20, name
        assert engine.synthetic.worst_error(output, expected) < 3e-3, name
        del output  # or it would count as the next kernel's scratch


@pytest.mark.gpu
@pytest.mark.skipif(not CUDA, reason="needs a CUDA device")
@pytest.mark.parametrize("shape", [[(8192, 150000)], [(16, 180000)], [(100, 3000), (128, 2000)] * 16], ids=len)
@pytest.mark.parametrize("extras", [{}, {"alibi": True, "sliding_window": 99999, "kv_cache_dtype": "fp8"}], ids=len)
def test_scratch_stays_within_the_setting(engine, shape, extras):
    batch = engine.make(shape, kv_heads=1, head_size=256, **extras)
    rows = range(0, len(batch.query), len(batch.query) // 8)
    expected = engine.synthetic.reference(batch, rows, "cuda")
    for name in ["safe"] if extras else ["safe", "half", "fused", "paged"]:
        torch.cuda.reset_peak_memory_stats()
        output = engine.kernel(name).run(batch, **TILES if name == "paged" else {})
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() <= 256 << 20, name
        assert engine.synthetic.worst_error(output[rows], expected) < 3e-3, name
        del output  # or it would count as the next kernel's scratch
