"""Which operations the default kernels launch, and what those cost."""

import pytest
import torch

from benchmarks.prefill_inputs import make_tokens, put

# What code that operators have published launches on a BI-V100, by ATen's names. In-place forms count with the others.
OPERATORS_RUN = {
    # github.com/wudixzy/competition, at 2f7d5f5, qwen3_6_scripts/paged_attn.py
    *("_to_copy", "add", "amax", "arange", "bmm", "clone", "copy", "div", "exp", "full", "gt", "index", "masked_fill"),
    *("maximum", "mul", "sub", "sum", "_softmax", "zeros", "zeros_like", "_local_scalar_dense"),
    # the same folder's qwen3_5.py and mamba_cache.py
    *("all", "baddbmm", "bitwise_not", "clamp", "mean", "nan_to_num", "ones", "pow", "topk", "triu", "zero"),
    # branch prep/M1-48-on-M1-49-20260722, tests/bench_prefix_online_softmax_persistent.py
    "linalg_vector_norm",
    # github.com/dylanyunlon/project_6 at ef6abf3d, qwen3_6_scripts/qwen3_5.py
    "nonzero",
    # its vllm/model_executor/layers: sampler.py, logits_processor.py and vocab_parallel_embedding.py
    *("_log_softmax", "index_put", "index_select", "bitwise_and", "ge", "lt"),
}
SAME_AS = {"new_zeros": "zeros", "new_ones": "ones", "new_full": "full", "fill": "full"}
DTYPES = [torch.bfloat16] + [torch.float16] * (torch.cuda.is_available() or torch.__version__ >= "2.2")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_default_kernels_launch_only_what_operators_launch(engine, dtype):
    engine.kernel("half").FEWEST_SCORES = engine.kernel("half").FEWEST_ROWS = 0
    engine.kernel("half_panel").TILE_ROWS = 16
    engine.kernel("half_panel").MOST_KEYS = 320
    geometry = engine.geometry(dtype=dtype)
    calls = []
    for kind in ("normal", "a needle", "cancelling values"):
        tokens = make_tokens(kind, geometry, 60, 700, engine.device)
        tokens.query[8:, :, 0] = 0  # so that only some rows stray
        calls.append(("half", put(tokens, engine.synthetic.make_batch(geometry, [(60, 640)], engine.device))))
    calls.append(("safe", engine.make([(20, 30)], dtype=dtype, alibi=True, sliding_window=9)))
    calls += [(name, engine.step([700], dtype=dtype)) for name in ("decode_safe", "decode_half")]
    engine.kernel("half").run(calls[0][1])  # makes its constants, on the host
    with engine.cost.Cost() as cost:
        for name, call in calls:
            engine.kernel(name).run(call)
    names = {name.removesuffix("_") for name in cost.operations}
    assert {"baddbmm", "exp", "index_put", "topk"} <= names
    assert {SAME_AS.get(name, name) for name in names} - OPERATORS_RUN == set()


def test_decode_never_waits_for_the_card(engine):
    step = engine.step([700, 33], dtype=DTYPES[-1])
    with engine.cost.Cost() as cost:
        engine.kernel("decode_safe").run(step)
        engine.kernel("decode_half").run(step)
    assert not cost.operations.keys() & {"_local_scalar_dense", "nonzero"}


@pytest.mark.parametrize("inference", [False, True])
def test_cost_counts_bytes_and_arithmetic(engine, inference):
    with torch.inference_mode(inference):
        left, right = torch.ones(1, 30, 20), torch.ones(1, 20, 10)
        with engine.cost.Cost() as cost:
            (left @ right).exp_().view(-1)
    assert cost.operations == {"bmm": 1, "exp_": 1}
    assert cost.flops == 2 * 30 * 20 * 10
    assert cost.bytes == 4 * (600 + 200 + 300) + 4 * (300 + 300)
    assert cost.least_ms == pytest.approx(cost.bytes / 584e9 * 1000)
