"""Where empty_logits, block_ops and stream_usage apply, and how blocks move. tests/lab has them on real engines."""

import ast
import shutil

import pytest

from lab import trees
from tests.support import field
from tests.support.patching import apply, patcher, selection

LOGITS = "vllm/model_executor/layers/logits_processor.py"
OPS = "vllm/_custom_ops.py"
SEQUENCE = "vllm/sequence.py"
FIXES = ("empty_logits", "block_ops", "stream_usage")


@pytest.fixture(scope="module")
def vendor(tmp_path_factory):
    return trees.vendor(tmp_path_factory.mktemp("vendor"))


def lay_out(site, build, *steps, newline="\n"):
    sources = field.read(build) | {path: (build / path).read_text(encoding="utf-8") for path in (LOGITS, OPS, SEQUENCE)}
    field.write(site, field.changed(sources, field.Change("by hand", list(steps))), newline)
    (metadata,) = build.glob("*.dist-info")
    shutil.copytree(metadata, site / metadata.name)
    return site


def test_the_role_applies_only_what_the_release_needs(tmp_path, release):
    states = apply(lay_out(tmp_path / "site", release), "corex_compat")
    assert [states[name] for name in FIXES] == ["not_applicable", "not_applicable", "applied"]


LOOP = "for seq_group in sampling_metadata.seq_groups:"
PROCESS = r"logits = _apply_logits_processors\([^\n]*"
SLICE = r"return self.data._cached_all_token_ids\[-num_new_tokens:\]"
COPY_BY_IXFORMER = field.rewrite(OPS, r"ixf_F.copy_blocks[^\n]*", "ixf_F.vllm_copy_cache(key_caches, value_caches, {})")
COPY_IN_CALLER = field.rewrite(field.PAGED, r"ops.copy_blocks[^\n]*", "for cache in kv_caches:\n    cache[:] = 0")
SWAP = field.rewrite(OPS, r"ixf_F.swap_blocks[^\n]*", 'getattr(ixf_F, "vllm_swap_blocks")(src, dst, {})')


def guard(test):
    return field.rewrite(LOGITS, "found_logits_processors = False", f"if {test}:\n    return logits\n{{old}}")


@pytest.mark.parametrize(
    ("name", "steps", "state"),
    [
        *((name, [], "applied") for name in FIXES),
        ("empty_logits", [guard("sampling_metadata.seq_groups is None")], "satisfied"),
        ("empty_logits", [guard("not sampling_metadata.seq_groups")], "satisfied"),
        ("empty_logits", [guard("logits is None")], "applied"),
        ("empty_logits", [field.rewrite(LOGITS, LOOP, f"{LOOP[:-1]} or []:")], "satisfied"),
        (
            "empty_logits",
            [field.rewrite(LOGITS, PROCESS, "if sampling_metadata.seq_groups is not None:\n    {old}")],
            "satisfied",
        ),
        ("block_ops", [COPY_BY_IXFORMER, SWAP], "satisfied"),
        ("block_ops", [COPY_IN_CALLER, SWAP], "satisfied"),
        ("block_ops", [COPY_IN_CALLER], "applied"),
        ("block_ops", [SWAP], "applied"),
        (
            "stream_usage",
            [field.rewrite(SEQUENCE, SLICE, "if num_new_tokens == 0:\n    return []\n{old}")],
            "satisfied",
        ),
        ("stream_usage", [field.rewrite(SEQUENCE, SLICE, "{old} if num_new_tokens else []")], "satisfied"),
        ("stream_usage", [field.rewrite(SEQUENCE, SLICE, "# if num_new_tokens == 0:\n{old}[:]")], "applied"),
    ],
)
def test_a_sites_own_fix_is_known_and_half_of_one_is_not(tmp_path, vendor, name, steps, state):
    assert apply(lay_out(tmp_path / "site", vendor, *steps, newline="\r\n"), name) == {name: state}


@pytest.mark.parametrize(
    ("steps", "features", "missing"),
    [
        ([], {"chunked_prefill", "several_ranks"}, ["empty_logits"]),
        ([guard("sampling_metadata.seq_groups is None")], {"chunked_prefill", "several_ranks"}, []),
        ([], {"chunked_prefill", "prefix_caching"}, ["prefix_cache_fix"]),
        ([field.passed_prefix(field.CLEAR)], {"chunked_prefill", "prefix_caching"}, []),
        ([], {"prefix_caching", "several_ranks"}, []),
    ],
)
def test_a_selection_that_leaves_a_fatal_fault_is_told_which(tmp_path, vendor, steps, features, missing):
    faults = patcher(lay_out(tmp_path / "site", vendor, *steps)).plan(selection("prefill_dispatch")).faults(features)
    assert [name for name in ("empty_logits", "prefix_cache_fix") if name in " ".join(faults)] == missing


def test_a_swap_of_many_blocks_may_send_one_to_two_places(tmp_path, vendor):
    import torch

    site = lay_out(tmp_path / "site", vendor)
    apply(site, "block_ops")
    (swap,) = (node for node in ast.parse((site / OPS).read_bytes()).body if getattr(node, "name", "") == "swap_blocks")
    exec(ast.unparse(swap), namespace := {"torch": torch})
    source, destination = torch.arange(1.0, 301.0).view(-1, 1), torch.zeros(601, 1)
    namespace["swap_blocks"](source, destination, torch.tensor([[n // 2, 600 - n] for n in range(600)]))
    assert destination.flatten().tolist() == [0, *(300 - n // 2 for n in range(600))]


@pytest.mark.parametrize(
    ("settings", "environment"), [({}, {}), ({"bi100_custom_ipc": True}, {"ENABLE_CUSTOM_IPC": "1"})]
)
def test_custom_ipc_is_asked_of_the_service(tmp_path, vendor, settings, environment):
    plan, _ = patcher(lay_out(tmp_path / "site", vendor)).apply(selection("corex_compat", **settings), False)
    assert {name: value for patch in plan.active() for name, value in patch.environment.items()} == environment
