"""Every vLLM patch fits the release, the vendor's build, and trees that operators have changed by hand."""

import ast
import logging
import re
import shutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import pytest

from lab import trees
from tests.support import field
from tests.support.patching import apply

PATCHES = """prefill_dispatch triton_import triton_tiles prefix_cache_fix wide_head_prefill attention_timers
    env_override triton_stream ixformer_infer ixformer_distributed""".split()  # noqa: SIM905
TIMERS = {
    "xformers.kv_write": r"PagedAttention.write_to_paged_cache\(",
    "xformers.dense_prefill": r"self._run_(memory_efficient_xformers_forward|sdpa_fallback)\(",
    "xformers.paged_prefill": r"PagedAttention.forward_prefix\(",
}


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    return {make.__name__: make(tmp_path_factory.mktemp(make.__name__)) for make in (trees.release, trees.vendor)}


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


def lay_out(site, build, changes, newline="\n"):
    field.write(site, field.changed(field.read(build), *changes), newline)
    (metadata,) = build.glob("*.dist-info")
    shutil.copytree(metadata, site / metadata.name)
    return contents(site)


def contents(site):
    return {str(path.relative_to(site)): path.is_file() and path.read_bytes() for path in site.rglob("*")}


def patch(site, *names, **settings):
    return apply(site, *names, state_dir=site.with_name("state"), **settings)


def function(source, name):
    classes = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    (found,) = [node for each in classes for node in each.body if getattr(node, "name", None) == name]
    return found


def has_triton(source, monkeypatch, triton):
    for name in ("triton", "triton.language"):
        monkeypatch.setitem(sys.modules, name, triton)
    monkeypatch.setitem(sys.modules, "vllm.logger", SimpleNamespace(init_logger=logging.getLogger))
    exec(source, namespace := {})
    return namespace["HAS_TRITON"]


def flags_by_branch(source):
    """`prefix_cache_hit` after a chunk that is past, across and within a cached prefix of 32 tokens."""
    method = function(source, "_compute_for_prefix_cache_hit")
    exec(f"from __future__ import annotations\n{ast.unparse(method)}", namespace := {})
    for start in (32, 24, 0):
        chunk = SimpleNamespace(computed_block_nums=[7, 8], is_prompt=True, context_lens=[start], query_lens=[16])
        vars(chunk).update(seq_lens=[start + 16], input_tokens=[[0] * 16], input_positions=[[0] * 16])
        namespace[method.name](SimpleNamespace(sliding_window=None, block_size=16), chunk, 0, None)
        yield chunk.prefix_cache_hit


def timed_calls(source):
    """The name of each timer that stands around its call."""
    for block in ast.walk(function(source, "forward")):
        if isinstance(block, ast.With):
            header, body = ast.unparse(block.items[0]), ast.unparse(block.body)
            yield from (name for name, call in TIMERS.items() if repr(name) in header and re.search(call, body))


TREES = [
    pytest.param("vendor", [], "\n", id="vendor"),
    *(
        pytest.param(build, mix, newline, id=f"{build}-mix{number}-{label}")
        for number, mix in enumerate(field.mixes())
        for build, newline, label in [("release", "\n", "LF"), ("vendor", "\r\n", "CRLF")]
    ),
]


@pytest.mark.parametrize(("build", "changes", "newline"), TREES)
def test_default_selection_fits_repeats_and_reverts(site, builds, build, changes, newline, monkeypatch):
    before = lay_out(site, builds[build], changes, newline)
    satisfied = {name for change in changes for name in change.satisfies}
    expected = {name: "satisfied" if name in satisfied else "applied" for name in PATCHES}
    expected["long_decode"] = "applied" if build == "vendor" else "not_applicable"

    assert patch(site).items() >= expected.items(), [change.name for change in changes]
    after = contents(site)
    for path in field.TARGETS:
        assert after[path].count(b"\r\n") == (after[path].count(b"\n") if newline == "\r\n" else 0), path
    for path in {field.PROFILE, field.ENV_OVERRIDE} & set(before):
        assert after[path] == before[path]
    assert (b"def _forward_prefix_pytorch" in after[field.PAGED]) == (b"_prefix_pytorch" in before[field.PAGED])

    triton = ModuleType("triton")
    triton.__spec__ = ModuleSpec("triton", None)
    assert has_triton(after[field.IMPORTING], monkeypatch, triton)
    if "triton_import" not in satisfied:
        assert not has_triton(after[field.IMPORTING], monkeypatch, None)
    assert list(flags_by_branch(after[field.RUNNER])) == [False, True, True]
    assert sorted(timed_calls(after[field.XFORMERS])) == sorted(TIMERS)
    first_import = next(node for node in ast.parse(after[field.INIT]).body if not isinstance(node, ast.Expr))
    assert ast.unparse(first_import) == "import vllm.bi100_compat"
    assert after[field.INIT].count(b"env_override") == 1

    assert patch(site).items() >= expected.items()
    assert contents(site) == after
    patch(site, bi100_patch_state="absent")
    assert contents(site) == before


@pytest.mark.parametrize("name", [*PATCHES, "long_decode"])
def test_each_patch_fits_alone(site, builds, name):
    lay_out(site, builds["vendor"], [])
    assert patch(site, name)[name] == "applied"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (field.extra_parameter("logit_cap: float = 0.0"), "prefill_dispatch .* unknown parameter `logit_cap`"),
        (field.REVERSED, "prefix_cache_fix .*prefix_cache_len <= context_len"),
        (field.add(field.PROFILE, "def other(): ...\n"), "attention_timers .*bi100_profile.py.*bi100_timer"),
    ],
    ids=["unknown parameter", "branch reworded but not fixed", "profile module without the timer"],
)
def test_tree_that_cannot_be_served_is_refused(site, builds, step, message):
    before = lay_out(site, builds["vendor"], [field.Change("unfit", [step])])
    with pytest.raises(Exception, match=message):
        patch(site)
    assert contents(site) == before
