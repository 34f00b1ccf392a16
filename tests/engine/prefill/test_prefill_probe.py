"""The probe's side of the engine protocol in docs/writing-patches.md."""

import io
import json
import subprocess
import sys
from unittest import mock

import pytest
import torch

MODEL = {"heads": 4, "kv_heads": 2, "head_size": 64, "dtype": "float16", "block_size": 16, "kv_cache_dtype": "auto"}
REQUEST = {
    "format": 1,
    "model": MODEL | {"sliding_window": None},
    "known": {},
    "hung": [],
    "risky": False,
    "budget": 120,
}


def events_in(output):
    return [json.loads(line.removeprefix("BI100 ")) for line in output.splitlines() if line.startswith("BI100 ")]


def verdicts(events):
    return {event["kernel"]: event for event in events if event["event"] == "verdict"}


def launched(events):
    return list(dict.fromkeys(event["kernel"] for event in events if event["event"] == "begin"))


@pytest.fixture
def probe(engine, monkeypatch, capsys):
    """The probe in this process, timing one small shape."""
    monkeypatch.setattr(engine.shapes, "prefill_ladders", lambda limits: {"long": [[(4, 20)]]})
    engine.settings.KERNELS = ["safe", "triton_release"]
    engine.catalog.RELEASE_TILES = ((32, 4),)

    def run(**changes):
        monkeypatch.setattr(sys, "stdin", io.StringIO(json.dumps(REQUEST | changes)))
        engine.probe.main()
        return events_in(capsys.readouterr().out)

    return run


def replace_release_kernel(engine, function):
    engine.module("attention.ops.prefix_prefill").context_attention_fwd = function


def test_the_dispatcher_follows_the_real_child(unpatched):
    unpatched.patch(bi100_prefill_policy="triton")
    command = [sys.executable, "-m", "vllm.bi100_prefill.probe"]
    child = subprocess.run(command, input=json.dumps(REQUEST), cwd=unpatched.site, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    events = events_in(child.stdout)
    assert [event["event"] for event in events[:3]] == ["begin", "compile", "run"]
    for name in ("safe", "triton_release", "triton_paged"):
        assert verdicts(events)[name]["verdict"] == "ok" and verdicts(events)[name]["timings"]["long"] > 0
    for record in verdicts(events).values():
        if record["verdict"] not in ("not_tried", "unavailable"):
            unpatched.store(record)
    unpatched.forward(unpatched.make())
    evidence = unpatched.evidence()
    assert evidence["path"] == "triton"
    assert evidence["fingerprints"] == {name: record["fingerprint"] for name, record in verdicts(events).items()}
    assert events[-1] == {"event": "done", "passed": True, "changes": []} | {
        key: evidence[key] for key in ("path", "kernel", "cause", "reason", "details")
    }


@pytest.mark.parametrize("fill", [1.0, torch.nan])
def test_wrong_numbers_are_caught(engine, probe, fill):
    replace_release_kernel(engine, lambda query, key, value, output, *rest: output.fill_(fill))
    events = probe()
    assert launched(events) == ["safe", "triton_release"]
    assert (events[-1]["passed"], events[-1]["path"]) == (True, "fallback")
    assert events[-1]["reason"].startswith("triton_release: wrong (error ")


def test_a_kernel_that_is_wrong_only_on_a_timed_shape_is_caught(engine, probe):
    safe = engine.kernel("safe").run
    engine.kernel("release").run = lambda batch, **tiles: safe(batch) * (1 if len(batch.seq_lens) > 1 else 2)
    assert "against float32 on 4 new tokens" in verdicts(probe())["triton_release"]["reason"]


def test_after_an_error_other_tiles_are_tried(engine, probe):
    tiles = engine.module("bi100_tiles")
    replace_release_kernel(engine, lambda *arguments: {}[tiles.BLOCK, tiles.NUM_WARPS])
    assert probe()[-1]["reason"] == (
        "triton_release: error (KeyError: (64, 4)); triton_release_32_4: error (KeyError: (32, 4))"
    )


def test_known_verdicts_are_repeated_and_a_hang_ends_the_family(engine, probe):
    engine.settings.KERNELS.append("triton_paged")
    hang = verdicts(probe(budget=0))["triton_release"] | {"verdict": "hung", "reason": "no end in 30 s"}
    events = probe(known={hang["fingerprint"]: hang})
    assert launched(events) == ["safe"]
    assert verdicts(events)["triton_release"] == hang
    assert "has hung" in verdicts(events)["triton_paged"]["reason"]
    assert events[-1]["reason"].startswith("triton_release: hung (no end in 30 s)")


def test_a_hang_elsewhere_holds_for_that_card_and_family(engine, probe):
    engine.settings.KERNELS.append("fused")
    card = engine.card.identify(engine.device).name
    hung = [{"card": card, "family": "triton"}, {"card": "another card", "family": "fused"}]
    assert launched(probe(hung=hung)) == ["safe", "fused"]


def test_the_policy_fallback_launches_no_triton_kernel(engine, probe):
    engine.settings.POLICY = "fallback"
    assert launched(probe()) == ["safe"]


def test_a_spent_budget_leaves_only_the_safe_kernel(probe):
    events = probe(budget=0)
    assert launched(events) == ["safe"] and "budget" in events[-1]["reason"]


def test_a_bi_v100_needs_consent(engine, probe):
    engine.settings.KERNELS.append("fused")
    replace_release_kernel(engine, None)
    engine.probe.identify = engine.router.identify = lambda device: engine.card.Card("Iluvatar BI-V100", "3.2.1")
    events = probe()
    assert launched(events) == ["safe"]
    assert "triton_release: not_tried (set bi100_probe_risky_kernels" in events[-1]["reason"]
    engine.forward(engine.make())
    assert engine.evidence()["reason"] == events[-1]["reason"]
    assert launched(probe(risky=True))[:3] == ["safe", "fused", "triton_release"]


@pytest.mark.parametrize("model", [REQUEST["model"], None], ids=["model", "no server"])
def test_a_wrong_fallback_fails_the_check(engine, probe, model):
    engine.settings.KERNELS = []
    assert probe(model=model)[-1]["passed"]
    engine.kernel("float32").hide_later_keys = lambda *arguments: None
    done = probe(model=model)[-1]
    assert not done["passed"] and done["reason"].startswith("safe: wrong")


def test_a_mark_overrules_an_ok_verdict(engine, probe):
    engine.settings.POLICY = "triton"
    known = {record["fingerprint"]: record | {"verdict": "ok"} for record in verdicts(probe(budget=0)).values()}
    assert probe(known=known)[-1]["path"] == "triton"
    (engine.runtime_dir / "marks" / f"{engine.fingerprint('triton_release')}.0-0").touch()
    assert probe(known=known)[-1]["path"] == "fallback"


def test_the_fingerprint_covers_the_platform(engine):
    geometry, card, kernel = engine.geometry(), engine.card.Card("card", "1"), engine.catalog.RELEASE
    prints = [kernel.fingerprint(geometry, other) for other in (card, type(card)("card", "2"), type(card)("new", "1"))]
    for version in ("torch.__version__", "triton.__version__"):
        with mock.patch(version, "0.1"):
            prints.append(kernel.fingerprint(geometry, card))
    assert len(set(prints)) == 5


def test_another_format_is_refused(probe):
    with pytest.raises(SystemExit, match="sent format 2"):
        probe(format=2)


def flawed_attention(engine, flaw):
    """Attention with a short cut that is harmless on random inputs."""

    def run(batch):
        if flaw == "it clips outliers":
            batch = batch._replace(key=batch.key.clamp(-8, 8), key_cache=batch.key_cache.clamp(-8, 8))
        with mock.patch.object(torch.Tensor, "softmax", softmax):
            return engine.synthetic.reference(batch, device=engine.device).to(batch.query.dtype)

    def softmax(scores, dim):
        if flaw == "its scores are in float16":
            scores = torch.where(scores.abs() > 100, scores.half().double(), scores)
        if flaw == "its mask is -10,000":
            scores = torch.cat([scores, torch.full_like(scores[..., :1], -1e4)], dim)
            return torch.softmax(scores, dim)[..., :-1]
        if flaw == "its shift comes from the newest keys":
            newest = torch.where(scores.isfinite().flip(dim).cumsum(dim).flip(dim) <= 8, scores, -torch.inf)
            weights = (scores - newest.amax(dim, keepdim=True)).exp()
            weights = weights.masked_fill(weights > 1e11, torch.inf)
            return weights / weights.sum(dim, keepdim=True)
        return torch.softmax(scores, dim)

    return run


@pytest.mark.parametrize(
    ("flaw", "feature"),
    [
        ("its scores are in float16", "large scores"),
        ("its mask is -10,000", "large scores"),
        ("its shift comes from the newest keys", "a sink, a needle and outliers"),
        ("it clips outliers", "a sink, a needle and outliers"),
    ],
)
def test_a_kernel_that_is_wrong_only_on_real_models_numbers_is_caught(engine, probe, flaw, feature):
    engine.settings.KERNELS = ["safe", "fused"]
    fused = engine.kernel("fused")
    fused.run = fused.attend = flawed_attention(engine, flaw)
    found = verdicts(probe())["fused"]
    assert found["verdict"] == "wrong" and found["reason"].endswith(f"with {feature}")


def test_a_decode_kernel_whose_scores_overflow_is_caught(engine):
    engine.settings.KERNELS, engine.settings.DECODE_LIMIT = ["half"], 40
    engine.kernel("decode_half").run = flawed_attention(engine, "its scores are in float16")
    found = verdicts(engine.probe_events("decode_probe"))["decode_half"]
    assert found["verdict"] == "wrong" and found["reason"].endswith("with large scores")


@pytest.mark.parametrize("declines", [False, True])
def test_a_card_gets_a_long_prompt_unless_the_kernel_declines_it(engine, probe, monkeypatch, declines):
    monkeypatch.setattr(engine.trial.Trial, "_long_prompt_size", lambda *arguments: (48, 1000))
    engine.settings.KERNELS = ["safe", "fused"]
    real, lengths = engine.kernel("fused").run, []

    def run(batch):
        lengths.append(int(batch.seq_lens.max()))
        if declines and lengths[-1] > 1000:
            raise engine.batch.OverBudget
        return real(batch)

    engine.kernel("fused").run = run
    dtype = "float16" if engine.device.type == "cuda" else "float32"  # torch 2.1 has no float16 products on a CPU
    found = verdicts(probe(model=REQUEST["model"] | {"dtype": dtype}))["fused"]
    assert (found["verdict"], bool(found["tail"]), max(lengths)) == ("ok", True, 1039)
