"""A site's own forward_prefix and forward_decode are kept whole, probed, and never displaced without a word."""

import textwrap

import pytest
import torch

from tests.support.patching import patcher, selection

PAGED = "attention/ops/paged_attn.py"
STOCK_PREFIX = "        output = torch.empty_like(query)\n        context_attention_fwd("
STOCK_DECODE = "        if blocksparse_vert_stride is not None"
# Stands for a .so file. Like a published one, it takes only whole tensors and contexts of whole blocks.
NATIVE = """
from vllm.bi100_prefill import batch as types
from vllm.bi100_prefill.kernels import decode_safe, safe
calls = []
def prefill(*tensors, causal):
    lengths = types.Lengths.fetch(*tensors[6:])
    if causal and tensors[0].is_contiguous() and lengths.contexts[0] % 16 == 0:
        calls.append(lengths)
    return safe.run(types.Batch(*tensors, lengths))
def decode(*tensors, scale):
    calls.append("decode")
    return decode_safe.run(types.DecodeStep(*tensors, tensors[-1].tolist(), 0, scale))
"""
TENSORS = "query, key, value, key_cache, value_cache, block_tables, query_start_loc, seq_lens_tensor, context_lens"
CALL_NATIVE = f"from vllm import native\nreturn native.prefill({TENSORS}, causal=is_causal_decoder)"
INNER = f"""
def _inner({TENSORS}):
    return torch.full_like(query, 5)
PagedAttention._forward_prefix_pytorch = staticmethod(_inner)
"""


def rewrite(engine, body, beside="", **settings):
    """The new body goes into a method of its own, and the stock one is left behind under another name."""
    (engine.site / "vllm/native.py").write_text(NATIVE)
    signature = "        v_scale: float,\n    ) -> torch.Tensor:\n"
    flagged = signature.replace(",\n", ", is_causal_decoder=False\n")
    new = f"{flagged}{textwrap.indent(body, ' ' * 8)}\n\n    def stock(query):\n{STOCK_PREFIX}"
    engine.edit(PAGED, signature + STOCK_PREFIX, new)
    with (engine.site / "vllm" / PAGED).open("a") as file:
        file.write(beside)
    engine.patch(**settings)


def own_decode(engine, threshold):
    (engine.site / "vllm/native.py").write_text(NATIVE)
    call = "native.decode(query, key_cache, value_cache, block_tables, seq_lens, scale=scale)"
    body = f"if seq_lens.max().item() > {threshold}:\n    from vllm import native\n    return {call}\n"
    engine.edit(PAGED, STOCK_DECODE, textwrap.indent(body, " " * 8) + STOCK_DECODE)
    engine.patch(bi100_decode_limit=40, bi100_prefill_kernels=["safe"])


def notes(engine):
    plan, _ = patcher(engine.site, engine.runtime_dir.parent).apply(selection("long_decode"), False)
    return " ".join(plan.notes())


def verdict(events, name):
    return next(event for event in events if event["event"] == "verdict" and event["kernel"] == name)


def judged(engine, **times):
    for kernel, ms in times.items():
        timings = dict.fromkeys(("long", "cold", "short", "many", "decode"), ms)
        engine.store({"fingerprint": engine.fingerprint(kernel), "verdict": "ok", "timings": timings})


def test_the_vendors_functions_are_no_sites(unpatched):
    unpatched.patch()
    kernels = unpatched.catalog.candidates(unpatched.geometry()) + unpatched.catalog.decode_candidates(None)
    assert not any(kernel.is_sites for kernel in kernels) and "site" not in notes(unpatched)


@pytest.mark.parametrize("settings", [{}, {"bi100_prefill_fallback": "site"}], ids=len)
def test_a_native_kernel_is_still_called_before_a_probe_and_by_it(unpatched, settings):
    rewrite(unpatched, CALL_NATIVE, INNER, bi100_prefill_policy="fallback", **settings)
    batch, calls = unpatched.make([(1, 32)]), unpatched.module("native").calls
    unpatched.forward(batch)
    assert not calls
    assert unpatched.error(unpatched.forward(batch, is_causal_decoder=True), batch) < 3e-3
    assert len(calls) == 1 and unpatched.evidence()["kernel"] == "site"
    assert verdict(unpatched.probe_events(), "site")["verdict"] == "ok" and len(calls) > 1
    assert "this install has a forward_prefix of its own" in notes(unpatched)


@pytest.mark.parametrize(
    ("settings", "site_ms", "kernel", "reason"),
    [
        ({}, 2, "site", "site is 2.5 times as fast as half"),
        ({}, 20, "half", "half is 4 times as fast as site"),
        ({"bi100_prefill_kernels": ["safe"]}, 2, "safe", "site: not_tried (bi100_prefill_kernels leaves it out)"),
        ({"bi100_prefill_kernels": ["site"]}, 20, "site", "site is 0.45 times as fast as safe"),
        ({"bi100_prefill_kernels": ["safe"], "bi100_prefill_fallback": "site"}, 20, "site", "0.45 times"),
    ],
)
def test_the_reason_says_who_won_and_by_how_much(unpatched, settings, site_ms, kernel, reason):
    rewrite(unpatched, CALL_NATIVE)
    judged(unpatched, safe=9, half=5, site=site_ms)
    unpatched.patch(**settings)
    unpatched.kernel("half").run = unpatched.kernel("safe").run
    unpatched.forward(unpatched.make())
    record = unpatched.evidence()
    assert record["calls"] == {kernel: 1} and reason in record["reason"]


@pytest.mark.parametrize(
    ("body", "beside", "family"),
    [
        (CALL_NATIVE, "", "site"),
        ("return _flash_attention(query)", "def _flash_attention(query):\n    return query.softmax(-1)", "site"),
        ("try:\n    context_attention_fwd(query)\nexcept:\n    return query.clone()", "", "triton"),
        ("from .mine import launch\nreturn launch(query)", "", "triton"),
        ("import vllm.attention.ops.mine as mine\nreturn mine.Kernels().go(query)", "", "triton"),
        ("return PagedAttention.fast(query)", "from .mine import launch\nPagedAttention.fast = launch", "triton"),
        ("return PATHS[1](query)", "from .mine import launch\nPATHS = {1: launch}", "triton"),
        ("return torch.nn.functional.scaled_dot_product_attention(query, key, value)", "", "fused"),
        ("return sdpa(query)", "from torch.nn.functional import scaled_dot_product_attention as sdpa", "fused"),
        ("return (lambda: ops.ixf_F.flash_attn_varlen_func(query))()", "", "fused"),
    ],
)
def test_what_reaches_triton_or_fused_attention_needs_consent(unpatched, body, beside, family):
    (unpatched.site / "vllm/attention/ops/mine.py").write_text(
        "import torch\nfrom triton import jit\n@jit\ndef kernel(x): pass\n"
        "@torch.no_grad()\ndef launch(x): kernel[1,](x)\n"
        "class Kernels:\n    def go(self, x): launch(x)\n"
    )
    rewrite(unpatched, body, beside, bi100_prefill_kernels=["site"])
    unpatched.probe.identify = unpatched.router.identify = lambda device: unpatched.card.Card("BI-V100", "3.2.1")
    found = verdict(unpatched.probe_events(), "site")
    assert found["family"] == family
    assert ("set bi100_probe_risky_kernels" in found["reason"]) == (family != "site")
    unpatched.forward(unpatched.make())
    assert ("site" in unpatched.evidence()["calls"]) == (body == CALL_NATIVE)


def test_the_sites_fallback_stays_free_of_the_triton_that_its_forward_prefix_tries(unpatched):
    rewrite(unpatched, "return context_attention_fwd(query.clone())", INNER, bi100_prefill_fallback="site")
    assert unpatched.forward(unpatched.make()).eq(5).all()
    record = unpatched.evidence()
    assert record["calls"] == {"site": 1} and "site_triton: not_tried" in record["reason"]


def test_every_probe_judges_the_sites_kernel_afresh(unpatched):
    """The environment or a .so file may have changed what it does."""
    rewrite(unpatched, CALL_NATIVE, bi100_prefill_kernels=["site"])
    unpatched.probe_events()
    unpatched.module("native").prefill = lambda query, *rest, causal: torch.zeros_like(query)
    events = unpatched.probe_events(known=unpatched.known())
    assert {event["kernel"] for event in events if event["event"] == "begin"} == {"site"}
    assert events[-1]["kernel"] == "safe" and "site: wrong" in events[-1]["reason"]


def test_a_sites_long_decode_is_kept_and_competes(unpatched):
    own_decode(unpatched, threshold=40)
    step = unpatched.step([41])
    assert unpatched.error(unpatched.decode(step), step) < 3e-3
    assert unpatched.module("native").calls == ["decode"]
    events = unpatched.probe_events("decode_probe")
    assert verdict(events, "decode_site")["verdict"] == "ok" and "times as fast as" in events[-1]["reason"]
    assert "this install has a forward_decode of its own" in notes(unpatched)


def test_a_sites_higher_threshold_never_takes_the_vendors_kernel_past_the_limit(unpatched):
    own_decode(unpatched, threshold=100)
    step = unpatched.step([41])
    assert unpatched.error(unpatched.decode(step), step) < 3e-3
    assert "leaves 41 tokens to the vendor's kernel" in unpatched.evidence()["decode"]["reason"]
    assert unpatched.decode(unpatched.step([40])).eq(7).all()


@pytest.mark.parametrize(
    "garbage", ["a narrow table", "a huge context", "a negative context", "too few lengths", "fp4"]
)
def test_a_call_that_we_cannot_serve_goes_to_the_sites_function(unpatched, garbage):
    rewrite(unpatched, "return torch.full_like(query, max_query_len)")
    judged(unpatched, safe=1, site=20)
    batch = unpatched.make([(2, 33), (3, 0)])
    changes = {
        "a narrow table": {"block_tables": batch.block_tables[:, :2]},
        "a huge context": {"context_lens": batch.context_lens + 2**30},
        "a negative context": {"context_lens": batch.context_lens - 40, "seq_lens": batch.seq_lens - 40},
        "too few lengths": {"context_lens": batch.context_lens[:1]},
        "fp4": {"kv_cache_dtype": "fp4"},
    }
    for _layer in range(2):
        assert unpatched.forward(batch._replace(**changes[garbage])).eq(3).all()
    good = unpatched.make()
    assert unpatched.error(unpatched.forward(good), good) < 3e-3
    assert unpatched.evidence()["calls"] == {"site": 2, "safe": 1}


@pytest.mark.parametrize("beside", [INNER, ""], ids=["with a fallback", "without"])
def test_such_a_call_never_launches_triton_unproven(unpatched, beside):
    rewrite(unpatched, "return context_attention_fwd(query.clone())", beside)
    batch = unpatched.make([(2, 33)])
    narrow = batch._replace(block_tables=batch.block_tables[:, :2])
    if beside:
        assert unpatched.forward(narrow).eq(5).all()
    else:
        with pytest.raises(ValueError, match="too narrow"):
            unpatched.forward(narrow)


def test_a_decode_step_that_we_cannot_serve_goes_to_the_sites_function(unpatched):
    own_decode(unpatched, threshold=40)
    judged(unpatched, decode_safe=1, decode_site=20)
    unpatched.module("native").decode = lambda query, *rest, scale: torch.full_like(query, 5)
    step = unpatched.step([50, 45])
    assert unpatched.decode(step._replace(block_tables=step.block_tables[:, :3])).eq(5).all()
    assert unpatched.error(unpatched.decode(step), step) < 3e-3
