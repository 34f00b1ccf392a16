"""The 16-bit kernels stay within four times the error of `safe`, on made-up inputs and on a real model's."""

import itertools
from pathlib import Path
from unittest import mock

import pytest
import torch
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs

from benchmarks import prefill_mixtures as mixtures
from benchmarks.prefill_inputs import KINDS, Tokens, make_tokens, needle, put

CUDA = torch.cuda.is_available()
# torch 2.1 has no float16 products on a CPU.
DTYPES = [torch.bfloat16] + [torch.float16] * (CUDA or torch.__version__ >= "2.2")
NEW, CACHED = (1024, 40000) if CUDA else (24, 700)
TILES = {"rows": 64, "keys": 32, "warps": 4, "stages": 2}


def ratios_on_call(engine, call, outputs):
    """Return each output's error over that of `safe` or `decode_safe`. Those are exact where one key has all the
    weight, so their error counts as at least what rounding to the type can cost."""
    expected = engine.synthetic.reference(call, device=engine.device)
    errors = {name: engine.synthetic.worst_error(output, expected) for name, output in outputs.items()}
    of_safe = errors.get("safe", errors.get("decode_safe"))
    assert of_safe < 0.3
    return {name: error / max(of_safe, torch.finfo(call.query.dtype).eps / 4) for name, error in errors.items()}


def error_ratios(engine, tokens, geometry):
    """Return the error ratio of every default prefill and decode kernel on these tokens."""
    new, length = len(tokens.query), len(tokens.key)
    batch = put(tokens, engine.synthetic.make_batch(geometry, [(new, length - new)], engine.device))
    step = put(tokens, engine.synthetic.make_step(geometry, [(1, length - 1)], engine.device))
    prefills = {name: engine.kernel(name).attend(batch) for name in ("safe", "half")}
    decodes = {name: engine.kernel(name).run(step) for name in ("decode_safe", "decode_half")}
    if CUDA:  # Triton's interpreter is slow, and wrong in bfloat16
        prefills["paged"] = engine.kernel("paged").attend(batch, **TILES)
        decodes["decode_split"] = engine.kernel("decode_split").run(step)
    return ratios_on_call(engine, batch, prefills) | ratios_on_call(engine, step, decodes)


def test_no_other_kernel_of_ours_competes_by_default():
    """`fused` and `triton_release` have no such bound."""
    assert specs.DEFAULTS["bi100_prefill_kernels"] == ["safe", "half", "site", "triton_paged"]


def rows_in_float32(engine, tokens, geometry):
    """Return the share of the rows that `half` leaves to float32."""
    new = len(tokens.query)
    batch = put(tokens, engine.synthetic.make_batch(geometry, [(new, len(tokens.key) - new)], engine.device))
    float32 = engine.kernel("float32")
    with mock.patch.object(float32, "attend", wraps=float32.attend) as attend:
        engine.kernel("half").attend(batch)
    return sum(call.args[1].numel() for call in attend.call_args_list) / batch.query.numel()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("heads", "kv_heads", "head_size"), [(4, 1, 256), (6, 2, 80)])
def test_made_up_inputs(engine, dtype, heads, kv_heads, head_size):
    engine.kernel("half_panel").MOST_KEYS = CACHED // 2
    geometry = engine.geometry(heads=heads, kv_heads=kv_heads, head_size=head_size, dtype=dtype)
    for kind in KINDS:
        ratios = error_ratios(engine, make_tokens(kind, geometry, NEW, NEW + CACHED, engine.device), geometry)
        assert max(ratios.values()) <= 4, (kind, ratios)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_trait_at_random_strengths(engine, dtype):
    engine.kernel("half_panel").MOST_KEYS = 320
    geometry = engine.geometry(heads=2, kv_heads=1, dtype=dtype)
    for trait, seed in itertools.product(mixtures.TRAITS, range(6)):
        tokens = mixtures.make_mixture([trait], geometry, 48, 700, engine.device, mixtures.Dice(seed))
        ratios = error_ratios(engine, tokens, geometry)
        assert max(ratios.values()) <= 4, (trait.__name__, seed, ratios)


def test_two_tokens_that_cancel_over_a_long_context(engine):
    geometry = engine.geometry(heads=2, kv_heads=1, dtype=torch.bfloat16)
    for seed in range(4):
        tokens = mixtures.make_mixture(
            [mixtures.two_opposite_tokens], geometry, 48, 30000, engine.device, mixtures.Dice(seed)
        )
        batch = put(tokens, engine.synthetic.make_batch(geometry, [(48, 30000 - 48)], engine.device))
        outputs = {name: engine.kernel(name).attend(batch) for name in ("safe", "half")}
        assert ratios_on_call(engine, batch, outputs)["half"] <= 4, seed


@pytest.mark.parametrize("score", [16.5, 17, 17.5, 18, 18.5])
def test_equal_weights_that_underflow_together(engine, score):
    geometry = engine.geometry(heads=1, kv_heads=1, dtype=DTYPES[-1])
    tokens = make_tokens("normal", geometry, 4, 30000, engine.device)
    tokens.query.zero_()
    tokens.value.add_(5)
    needle(tokens, score=score, place=0.3, value_size=0.25)
    assert max(error_ratios(engine, tokens, geometry).values()) <= 4


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_decode_keeps_its_digits_where_two_tokens_all_but_cancel(engine, dtype):
    geometry = engine.geometry(heads=8, kv_heads=1, dtype=dtype)
    tokens = make_tokens("normal", geometry, 1, 200, engine.device)
    is_odd = tokens.positions() % 2
    # The keys are equal, except that the odd ones score a little higher. Their values are the opposite of the others'.
    tokens.key[:] = tokens.key[0].clone()
    tokens.query[..., 0] = 2**-5 if dtype == torch.float16 else 2**-12
    tokens.key[:, :, 0] = is_odd[:, None]
    tokens.value[:] = tokens.value[0] * (2 * is_odd - 1)[:, None, None]
    step = put(tokens, engine.synthetic.make_step(geometry, [(1, 199)], engine.device))
    outputs = {name: engine.kernel(name).run(step) for name in ("decode_safe", "decode_half")}
    assert ratios_on_call(engine, step, outputs)["decode_half"] <= 4


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("size", [0, 1e-7, 65504])
def test_the_least_and_the_largest_numbers(engine, dtype, size):
    geometry = engine.geometry(dtype=dtype)
    tokens = make_tokens("normal", geometry, 8, 200, engine.device)
    tokens.query.sign_().mul_(size)
    tokens.key.clamp_(-1, 1).mul_(size)
    tokens.value.sign_().mul_(65504)
    assert max(error_ratios(engine, tokens, geometry).values()) <= 4


@pytest.mark.parametrize("share", [0.1, 0.6])
def test_rows_that_stray_outside_the_trial_tile_are_measured(engine, share):
    engine.kernel("half_panel").TILE_ROWS = 32
    geometry = engine.geometry(dtype=DTYPES[-1])
    tokens = make_tokens("a needle", geometry, 100, 500, engine.device)
    tokens.query[int(100 * share) :, :, 0] = 0
    assert max(error_ratios(engine, tokens, geometry).values()) <= 4
    assert rows_in_float32(engine, tokens, geometry) < 0.05


@pytest.mark.parametrize("kind", ["normal", "queries times 2,000", "scores near 40,000", "a sink", "rising scores"])
def test_half_leaves_few_rows_to_float32(engine, kind):
    geometry = engine.geometry(head_size=128, dtype=DTYPES[-1])
    assert rows_in_float32(engine, make_tokens(kind, geometry, NEW, NEW + CACHED, engine.device), geometry) < 0.05


def test_a_lone_needle_does_not_spoil_the_guess_for_later_keys(engine):
    engine.kernel("half_panel").MOST_KEYS = 256
    geometry = engine.geometry(dtype=DTYPES[-1])
    tokens = make_tokens("normal", geometry, 32, 8000, engine.device)
    needle(tokens, score=5.5, place=0.01)
    assert rows_in_float32(engine, tokens, geometry) < 0.05


@pytest.fixture(scope="module")
def smollm():
    """Return the queries, keys and values of some layers of SmolLM2, as it reads the start of the licence."""
    import transformers

    from lab import models

    folder = models.fetch("HuggingFaceTB/SmolLM2-135M-Instruct")
    text = (Path(__file__).parents[3] / "LICENSE").read_text()
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids[:, :512]
    model = transformers.AutoModel.from_pretrained(folder, torch_dtype=torch.float32).requires_grad_(False)
    cache = transformers.DynamicCache()
    llama = transformers.models.llama.modeling_llama
    rotate = llama.apply_rotary_pos_emb
    with mock.patch.object(llama, "apply_rotary_pos_emb", wraps=rotate) as spy:
        model(ids, past_key_values=cache)
    layers = []
    for layer in range(0, len(model.layers), 3):
        query, _ = rotate(*spy.call_args_list[layer].args)
        by_head = (query[:, :, -64:], *cache[layer])
        layers.append(Tokens(*(tensor[0].transpose(0, 1) for tensor in by_head)))
    return layers


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_smollm2(engine, smollm, dtype):
    geometry = engine.geometry(heads=9, kv_heads=3, dtype=dtype)
    for layer, exact in enumerate(smollm):
        tokens = Tokens(*(tensor.to(engine.device, dtype) for tensor in exact))
        ratios = error_ratios(engine, tokens, geometry)
        assert max(ratios.values()) <= 4, (layer, ratios)
        assert rows_in_float32(engine, tokens, geometry) < 0.1, layer
