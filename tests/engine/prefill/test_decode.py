"""long_decode: its kernels against float64, which steps reach them, and its check."""

import random
from unittest import mock

import pytest
import torch

LIMIT = 40
HALF_DTYPES = [torch.bfloat16] + [torch.float16] * (torch.cuda.is_available() or torch.__version__ >= "2.2")
ROUNDING = {torch.float32: 1e-4, torch.float16: 1.5e-3, torch.bfloat16: 1.2e-2}


@pytest.fixture
def limited(engine):
    engine.settings.DECODE_LIMIT = LIMIT
    return engine


def random_steps(engine, dtypes, count, **choices):
    generator = random.Random(count)
    for _ in range(count):
        heads, kv_heads = generator.choice([(1, 1), (4, 1), (6, 2), (3, 3)])
        yield engine.step(
            [generator.choice([1, 16, 47, 128, 300]) for _ in range(generator.choice([1, 1, 4]))],
            sharpness=generator.choice([1, 8]),
            heads=heads,
            kv_heads=kv_heads,
            head_size=generator.choice([64, 80, 256]),
            dtype=generator.choice(dtypes),
            block_size=generator.choice([8, 16, 32]),
            **{name: generator.choice(values) for name, values in choices.items()},
        )._replace(scale=generator.choice([0.125, 0.05]))


def test_the_reference_is_the_prefill_of_the_last_token(engine):
    batch = engine.make([(1, 20)], alibi=True)
    block, slot = batch.block_tables[0, 1], 4
    batch.key_cache[block, :, :, slot] = batch.key.view(2, -1, 8)
    batch.value_cache[block, :, :, slot] = batch.value[0]
    step = engine.batch.DecodeStep(batch.query, *batch[3:6], batch.seq_lens, [21], 2, 1 / 8, "auto", batch.alibi_slopes)
    torch.testing.assert_close(engine.synthetic.reference(step), engine.synthetic.reference(batch))


@pytest.mark.parametrize(
    ("name", "dtypes", "count", "choices"),
    [
        ("decode_safe", list(ROUNDING), 20, {"alibi": [False, True], "kv_cache_dtype": ["auto", "fp8", "fp8_e5m2"]}),
        ("decode_half", HALF_DTYPES, 16, {}),
        ("decode_split", [torch.float16, torch.float32], 4, {}),
    ],
    ids=["safe", "half", "triton"],
)
def test_a_kernel_is_right_on_random_steps(engine, name, dtypes, count, choices):
    for step in random_steps(engine, dtypes, count, **choices):
        for row, length in zip(step.block_tables, step.lengths, strict=True):
            row[-(-length // step.geometry.block_size) :] = 1 << 30  # padding, which must never be followed
        tolerance = max(ROUNDING[step.query.dtype], 0.01 * (name == "decode_split" and step.query.is_cuda))
        assert engine.error(engine.kernel(name).run(step), step) < tolerance, (step.geometry, step.lengths)


def test_half_reads_in_parts_what_outgrows_the_budget_and_declines_beyond_that(engine):
    engine.settings.SCRATCH_MIB = 1
    dtype = HALF_DTYPES[-1]
    step = engine.step([2500 if dtype == torch.float16 else 1500], dtype=dtype)  # one head fits, and two don't
    assert engine.error(engine.kernel("decode_half").run(step), step) < ROUNDING[step.query.dtype]
    with pytest.raises(engine.batch.OverBudget):
        engine.kernel("decode_half").run(engine.step([9000]))


def test_up_to_the_limit_the_vendors_kernel_serves_and_the_evidence_names_ours(limited):
    assert limited.decode(limited.step([LIMIT, 3])).eq(7).all()
    record = limited.evidence()
    assert (record["path"], record["cached_calls"]) == ("unknown", {})
    assert [record["decode"][key] for key in ("path", "kernel", "calls")] == ["fallback", "decode_safe", {}]


@pytest.mark.parametrize(("lengths", "copies"), [([LIMIT], 0), ([3, LIMIT], 0), ([LIMIT + 1], 0), ([3, LIMIT + 1], 1)])
def test_deciding_needs_no_copy_from_the_device(limited, lengths, copies):
    step = limited.step(lengths)
    with (
        mock.patch.object(torch.Tensor, "tolist", return_value=lengths) as tolist,
        mock.patch.object(torch.Tensor, "item", side_effect=AssertionError),
    ):
        outputs = [limited.decode(step) for _layer in range(3)]
    assert tolist.call_count == copies
    assert (limited.error(outputs[-1], step) < 3e-3) == (max(lengths) > LIMIT)


def test_one_record_holds_prefill_and_decode(limited):
    limited.forward(limited.make())
    for _ in range(2):
        limited.decode(limited.step([LIMIT + 1]))
    record = limited.evidence()
    assert (record["calls"], record["decode"]["calls"]) == ({"safe": 1}, {"decode_safe": 2})


@pytest.mark.parametrize("alibi", [False, True])
def test_the_server_finds_the_verdicts_of_the_check(limited, alibi):
    limited.settings.POLICY = "triton"
    *events, done = limited.probe_events("decode_probe", {"sliding_window": 100})
    step = limited.step([LIMIT + 9, 5], alibi=alibi)
    assert limited.error(limited.decode(step), step) < 3e-3
    record = limited.evidence()["decode"]
    probed = {event["kernel"]: event["fingerprint"] for event in events if event["event"] == "verdict"}
    assert "decode_safe" in record["fingerprints"] and record["fingerprints"].items() <= probed.items()
    assert (done["passed"], done["path"]) == (True, "triton")
    assert record["calls"] == {"decode_safe" if alibi else "decode_triton": 1}


def test_a_server_whose_sequences_stay_under_the_limit_launches_only_the_last_resort(engine):
    events = engine.probe_events("decode_probe")
    assert [event["kernel"] for event in events if event["event"] == "begin"] == ["decode_safe"]
    assert "can pass bi100_decode_limit" in events[-1]["reason"]


def test_a_wrong_last_resort_fails_the_check(limited):
    limited.kernel("decode_safe").run = lambda step: step.query
    done = limited.probe_events("decode_probe", budget=0)[-1]
    assert not done["passed"] and done["reason"].startswith("decode_safe: wrong")


def test_a_kernel_that_raises_gives_way_for_good(limited):
    limited.store({"fingerprint": limited.fingerprint("decode_half"), "verdict": "ok", "timings": {"decode": 1}})
    limited.kernel("decode_half").run = broken = mock.Mock(side_effect=RuntimeError("no such product"))
    for _ in range(2):
        step = limited.step([LIMIT + 1])
        assert limited.error(limited.decode(step), step) < 3e-3
    assert broken.call_count == 1 and "no such product" in limited.evidence()["decode"]["reason"]


def test_a_narrow_block_table_is_refused(limited):
    step = limited.step([50])
    with pytest.raises(ValueError, match="3 blocks of 16 tokens can't hold 50"):
        limited.decode(step._replace(block_tables=step.block_tables[:, :3]))
