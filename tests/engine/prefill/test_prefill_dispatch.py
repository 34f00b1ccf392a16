"""Which kernel forward_prefix runs, what it does when that fails, and what it leaves behind."""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

CLASSES = ("long", "cold", "short", "many")
SITE_FALLBACK = """
    @staticmethod
    def _forward_prefix_pytorch(query, key, value, key_cache, value_cache, block_tables,
                                query_start_loc, seq_lens_tensor, context_lens):
        return torch.full_like(query, query_start_loc[-1])

    @staticmethod
    def swap_blocks("""


def judged(engine, kernel, verdict="ok", ms=1.0, reason="", **by_class):
    timings = dict.fromkeys(CLASSES, ms) | by_class
    engine.store({"fingerprint": engine.fingerprint(kernel), "verdict": verdict, "reason": reason, "timings": timings})


def serve(engine, shape=((9, 20),), **changes):
    """One step of one layer, which must be right. Returns the evidence."""
    batch = engine.make(shape, **changes)
    assert engine.error(engine.forward(batch), batch) < 3e-3
    return engine.evidence()


def release_kernel(engine, effect):
    return mock.patch.object(engine.module("attention.ops.prefix_prefill"), "context_attention_fwd", side_effect=effect)


def marks(engine):
    return sorted(path.name for path in (engine.runtime_dir / "marks").iterdir())


@pytest.fixture
def on_triton(engine, caplog):
    caplog.set_level(logging.INFO)
    judged(engine, "safe", ms=9)
    judged(engine, "triton_release", ms=0.4)
    return engine


def test_without_a_verdict_the_fallback_serves(engine):
    record = serve(engine)
    assert "triton_release: not_tried (no verdict for 4/2 heads of size 64" in record.pop("reason")
    assert record.pop("fingerprints")["safe"] == engine.fingerprint("safe")
    assert record.pop("details")["faults"][0]["kernel"] == "triton_release"
    assert record == {
        "format": 1,
        "pid": os.getpid(),
        "start": int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]),
        "boot_id": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "rank": 0,
        "world_size": 1,
        "generation": "first",
        "path": "fallback",
        "kernel": "safe",
        "cause": "unprobed",
        "calls": {"safe": 1},
        "cached_calls": {"safe": 1},
        "geometry": "4/2 heads of size 64, blocks of 16, float16",
    }


def test_a_proven_kernel_serves_and_says_so_once(on_triton, caplog):
    serve(on_triton, [(9, 0)])
    record = serve(on_triton)
    assert (record["path"], record["kernel"]) == ("triton", "triton_release")
    assert record["reason"].startswith(f"{record['kernel']} is faster: 0.4 ms against 9 ms")
    assert (record["calls"], record["cached_calls"]) == ({"triton_release": 2}, {"triton_release": 1})
    assert caplog.messages.count("[paged_attn] Triton prefill kernel: SUCCESS") == 1
    assert marks(on_triton) == []


@pytest.mark.parametrize(
    ("settings", "triton_ms", "kernel", "reason"),
    [
        ({}, 20, "safe", "safe is faster: 9 ms against 20 ms for triton_paged"),
        ({"bi100_prefill_policy": "triton"}, 20, "triton_paged", "bi100_prefill_policy is triton"),
        ({"bi100_prefill_policy": "fallback"}, 1, "safe", "not_tried (bi100_prefill_policy is fallback)"),
        ({"bi100_prefill_kernels": ["triton_paged"]}, 20, "triton_paged", "triton_paged: ok"),
        ({"bi100_prefill_kernels": ["safe"]}, 1, "safe", "bi100_prefill_kernels"),
    ],
)
def test_settings_choose_among_the_same_verdicts(unpatched, settings, triton_ms, kernel, reason):
    unpatched.patch()
    judged(unpatched, "safe", ms=9)
    judged(unpatched, "triton_paged", ms=triton_ms)
    unpatched.patch(**settings)
    record = serve(unpatched)
    assert record["kernel"] == kernel and reason in record["reason"]


def test_each_class_of_shape_gets_its_fastest_kernel(engine):
    judged(engine, "safe", ms=5, cold=1)
    judged(engine, "triton_paged", ms=3)
    serve(engine, [(9, 0)])
    record = serve(engine)
    assert (record["path"], record["calls"]) == ("triton", {"safe": 1, "triton_paged": 1})
    assert "safe serves cold shapes" in record["reason"]


def test_a_class_that_nobody_was_timed_on_goes_to_the_winner_of_long_prefills(engine):
    engine.settings.POLICY = "triton"
    for kernel, ms in (("triton_release", 9), ("triton_paged", 3)):
        engine.store({"fingerprint": engine.fingerprint(kernel), "verdict": "ok", "timings": {"long": ms}})
    assert serve(engine, [(9, 0)])["calls"] == {"triton_paged": 1}


@pytest.mark.parametrize("verdict", ["wrong", "error", "crashed", "hung"])
def test_a_failed_kernel_is_named_and_never_runs(engine, verdict):
    engine.settings.POLICY = "triton"
    judged(engine, "triton_release", verdict, reason="because")
    record = serve(engine)
    assert record["calls"] == {"safe": 1} and f"triton_release: {verdict} (because)" in record["reason"]


def test_a_hang_closes_the_whole_family(on_triton):
    judged(on_triton, "triton_paged", "hung")
    assert serve(on_triton)["path"] == "fallback"


@pytest.mark.parametrize(
    "changes", [{"head_size": 128}, {"alibi": True}, {"sliding_window": 8}, {"block_size": 8}], ids=str
)
def test_a_verdict_holds_only_for_what_was_probed(on_triton, changes):
    assert serve(on_triton, **changes)["calls"] == {"safe": 1}


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [("attention/ops/prefix_prefill.py", "qk *= sm_scale", "qk *= 2 * sm_scale"), ("bi100_tiles.py", "= 64", "= 256")],
)
def test_a_changed_kernel_loses_its_verdict(on_triton, path, old, new):
    on_triton.edit(path, old, new)
    on_triton.restart()
    assert serve(on_triton)["calls"] == {"safe": 1}


def test_an_exception_switches_to_the_fallback_for_good(on_triton, caplog):
    judged(on_triton, "triton_paged", ms=2)
    with release_kernel(on_triton, RuntimeError("no such\ninstruction")) as kernel:
        serve(on_triton)
        record = serve(on_triton)
    assert kernel.call_count == 1
    assert (record["path"], record["calls"]) == ("fallback", {"safe": 2})
    assert "triton_release: error (while serving: RuntimeError: no such instruction)" in record["reason"]
    assert caplog.messages[1:] == [
        "[paged_attn] Triton prefill failed: RuntimeError: no such instruction",
        "[paged_attn] Falling back to PyTorch prefill permanently",
    ]


def test_running_out_of_memory_falls_back_for_one_call(on_triton):
    with release_kernel(on_triton, torch.cuda.OutOfMemoryError()):
        serve(on_triton)
    assert marks(on_triton) == []
    record = serve(on_triton)
    assert (record["path"], record["calls"]) == ("triton", {"safe": 1, "triton_release": 1})


def test_a_process_that_dies_in_its_first_launch_restarts_on_the_fallback(on_triton):
    code = (
        "import os, torch, vllm.attention.ops.prefix_prefill as kernel\n"
        "from vllm.attention.ops.paged_attn import PagedAttention\n"
        "from vllm.bi100_prefill.synthetic import Geometry, make_batch\n"
        "kernel.context_attention_fwd = lambda *arguments: os._exit(7)\n"
        f"batch = make_batch(Geometry(4, 2, 64, torch.float16, 16), [(2, 2)], torch.device('{on_triton.device}'))\n"
        "PagedAttention.forward_prefix(*batch[:3], 'auto', *batch[3:9], 2)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=on_triton.site).returncode == 7
    record = serve(on_triton)
    assert record["calls"] == {"safe": 1} and "triton_release: crashed" in record["reason"]


@pytest.mark.parametrize(("offset", "path"), [(0, "triton"), (1, "fallback")], ids=["another rank", "a reused pid"])
def test_only_a_dead_processes_mark_bars_a_kernel(on_triton, offset, path):
    owner = f"{os.getppid()}-{on_triton.runtime.start_time(os.getppid()) + offset}"
    (on_triton.runtime_dir / "marks" / f"{on_triton.fingerprint('triton_release')}.{owner}").touch()
    assert serve(on_triton)["path"] == path


def test_later_layers_of_a_step_touch_neither_disk_nor_lengths(engine):
    batch = engine.make()
    engine.forward(batch)
    with mock.patch("os.pwrite") as write, mock.patch.object(torch.Tensor, "tolist") as fetch:
        engine.forward(batch)
    assert not write.called and not fetch.called
    assert serve(engine, [(4, 50)])["calls"] == {"safe": 3}


def test_the_generation_is_the_one_that_was_imported(engine):
    engine.module("attention.ops.paged_attn")
    engine.stamp("second")
    assert serve(engine)["generation"] == "first"


@pytest.mark.parametrize("loss", ["stamp", "marks", "evidence", "verdicts", "torn verdicts", "full disk"])
def test_a_damaged_runtime_folder_fails_no_request(on_triton, monkeypatch, loss):
    if loss == "stamp":
        (on_triton.site / "vllm/bi100_prefill/stamp.json").unlink()
    elif loss == "torn verdicts":
        for path, text in zip((on_triton.runtime_dir / "verdicts").iterdir(), ['{"form', "[]"], strict=True):
            path.write_text(text)
    elif loss == "full disk":
        monkeypatch.setattr(os, "pwrite", mock.Mock(side_effect=OSError(28, "No space left on device")))
    else:
        shutil.rmtree(on_triton.runtime_dir / loss)
    batch = on_triton.make([(2, 3)])
    assert on_triton.error(on_triton.forward(batch, is_causal_decoder=True), batch) < 3e-3


def test_a_narrow_block_table_is_refused_before_any_kernel_runs(on_triton):
    batch = on_triton.make([(2, 33)])
    with release_kernel(on_triton, None) as kernel, pytest.raises(ValueError, match=r"2 blocks of 16 .* context of 33"):
        on_triton.forward(batch._replace(block_tables=batch.block_tables[:, :2]))
    assert not kernel.called


@pytest.mark.parametrize(("name", "message"), [("auto", "holds torch.uint8"), ("int4", "Unknown kv_cache_dtype")])
def test_a_cache_of_another_type_is_refused(engine, name, message):
    with pytest.raises(ValueError, match=message):
        engine.forward(engine.make(kv_cache_dtype="fp8")._replace(kv_cache_dtype=name))


def test_the_sites_fallback_serves_what_it_covers(unpatched):
    unpatched.edit("attention/ops/paged_attn.py", "\n    @staticmethod\n    def swap_blocks(", SITE_FALLBACK)
    unpatched.patch(bi100_prefill_fallback="site")
    assert unpatched.forward(unpatched.make([(9, 20)])).eq(9).all()
    assert serve(unpatched, alibi=True)["calls"] == {"site": 1, "safe": 1}


def test_a_missing_site_fallback_is_named(unpatched):
    unpatched.patch(bi100_prefill_fallback="site")
    record = serve(unpatched)
    assert record["kernel"] == "safe" and "_forward_prefix_pytorch" in record["reason"]


def test_a_tree_without_triton_serves(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert "triton_release: unavailable (ModuleNotFoundError" in serve(engine)["reason"]


def test_lengths_that_do_not_fit_the_query_are_refused_in_every_layer(engine):
    batch = engine.make([(9, 20)])
    garbage = batch._replace(seq_lens=batch.seq_lens - 4)
    for _layer in range(2):
        with pytest.raises(ValueError, match=r"don't fit a query of 9 tokens.* \[5\] new and \[20\] cached"):
            engine.forward(garbage)


def test_a_fingerprint_covers_the_files_that_a_kernel_imports(engine):
    before = {name: engine.fingerprint(name) for name in ("safe", "decode_safe", "half")}
    with (engine.site / "vllm/bi100_prefill/kernels/float32.py").open("a") as file:
        file.write("# changed\n")
    assert all(engine.fingerprint(name) != fingerprint for name, fingerprint in before.items())
