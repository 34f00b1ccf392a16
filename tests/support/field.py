"""vLLM 0.6.3 as operators have changed it by hand, derived from the release.

Each kind of change comes in several spellings. They are written from descriptions of such trees, and have the shape
that a patch must fit; the attention code in them is a placeholder that no test runs.
"""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Dict

INIT = "vllm/__init__.py"
ENV_OVERRIDE = "vllm/env_override.py"
PROFILE = "vllm/bi100_profile.py"
IMPORTING = "vllm/triton_utils/importing.py"
PAGED = "vllm/attention/ops/paged_attn.py"
PREFILL = "vllm/attention/ops/prefix_prefill.py"
XFORMERS = "vllm/attention/backends/xformers.py"
RUNNER = "vllm/worker/model_runner.py"
OPS = "vllm/_custom_ops.py"
TARGETS = (INIT, IMPORTING, PAGED, PREFILL, XFORMERS, RUNNER, OPS)

Sources = Dict[str, str]
Step = Callable[[Sources], None]


@dataclass(frozen=True)
class Change:
    """One spelling of one kind of change, and the patches that it makes needless."""

    name: str
    steps: list[Step] = field(default_factory=list)
    satisfies: tuple[str, ...] = ()


def read(site: Path) -> Sources:
    """The files that patches edit, from a release's or a vendor's site folder."""
    return {path: (site / path).read_text(encoding="utf-8") for path in TARGETS}


def changed(sources: Sources, *changes: Change) -> Sources:
    sources = dict(sources)
    for change in changes:
        for step in change.steps:
            step(sources)
    return sources


def write(site: Path, sources: Sources, newline: str = "\n") -> None:
    for path, text in sources.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(text.replace("\n", newline).encode())


def add(path: str, text: str) -> Step:
    return lambda sources: sources.update({path: text})


def rewrite(path: str, pattern: str, template: str) -> Step:
    """Replace the lines that `pattern` finds by `template`, at their indentation. `{old}` stands for those lines."""

    def step(sources: Sources) -> None:
        (match,) = re.finditer(rf"^( *)(?:{pattern})\n", sources[path], re.MULTILINE | re.DOTALL)
        old = textwrap.dedent(match[0]).rstrip("\n")
        new = re.sub(r"( *)\{old\}", lambda slot: textwrap.indent(old, slot[1]), template.strip("\n"))
        sources[path] = (
            f"{match.string[: match.start()]}{textwrap.indent(new, match[1])}\n{match.string[match.end() :]}"
        )

    return step


def has_triton(template: str) -> Step:
    return rewrite(IMPORTING, r"HAS_TRITON = [^\n]*", template)


TRITON_IMPORT = [
    Change("triton untouched"),
    Change(
        "triton in a try",
        [has_triton("try:\n    import triton\n    HAS_TRITON = True\nexcept ImportError:\n    HAS_TRITON = False")],
        ("triton_import",),
    ),
    Change(
        "triton false, then tried",
        [has_triton("HAS_TRITON = False\ntry:\n    import triton; HAS_TRITON = True\nexcept:\n    pass")],
        ("triton_import",),
    ),
    Change("triton forced on", [has_triton("HAS_TRITON = True  # 启用 Triton")], ("triton_import",)),
    Change("triton forced off", [has_triton("{old}\n# HAS_TRITON = True\nHAS_TRITON = False")]),
    Change("triton annotated", [has_triton("HAS_TRITON: bool = False")]),
    Change(
        "triton looked for in a try",
        [has_triton('try:\n    HAS_TRITON = bool(find_spec("triton"))\nexcept ValueError:\n    HAS_TRITON = False')],
    ),
]


def extra_parameter(parameter: str) -> Step:
    pattern = r"v_scale: float,(?=\n    \) -> torch.Tensor:\n +output = torch.empty_like\(query\)\n +context_att)"
    return rewrite(PAGED, pattern, f"{{old}}\n{parameter},")


def prefix_body(template: str) -> Step:
    return rewrite(PAGED, r"output = torch.empty_like\(query\)\n +context_attention_fwd\(.*?return output", template)


OWN_CALL = """return PagedAttention._forward_prefix_pytorch(
    query, key, value, key_cache, value_cache, block_tables, query_start_loc, seq_lens_tensor, context_lens)"""
OWN_FALLBACK = rewrite(
    PAGED,
    r"@staticmethod\n +def swap_blocks\(",
    '''
@staticmethod
def _forward_prefix_pytorch(query, key, value, key_cache, value_cache, block_tables,
                            query_start_loc, seq_lens_tensor, context_lens):
    """纯 PyTorch 实现 — replaces forward_prefix's kernel."""
    raise NotImplementedError

{old}''',
)
NO_KERNEL_IMPORT = rewrite(PAGED, r"from vllm.triton_utils import.*?context_attention_fwd", "# Triton hangs here.")
CAUSAL = [
    extra_parameter("is_causal_decoder: bool = False"),
    rewrite(XFORMERS, r"v_scale,(?=\n +\)\n +assert output)", "{old}\nis_causal_decoder=True,"),
]
TRIED = f"""
if PagedAttention._triton_prefill_ok is not False:
    try:
        {{old}}
    except:
        PagedAttention._triton_prefill_ok = False
{OWN_CALL}"""
TRITON_FLAG = rewrite(PAGED, "class PagedAttention:", "{old}\n    _triton_prefill_ok = None")
OWN_DECODE = rewrite(
    PAGED,
    r"if blocksparse_vert_stride is not None[^\n]*",
    "if seq_lens.max().item() > 32768:\n    return PagedAttention._forward_decode_pytorch(query, seq_lens)\n{old}",
)

PAGED_ATTENTION = [
    Change("paged untouched"),
    Change("own fallback", [prefix_body(OWN_CALL), OWN_FALLBACK, NO_KERNEL_IMPORT]),
    Change("causal", CAUSAL),
    Change("causal, own fallback", [*CAUSAL, prefix_body(f'"""No Triton."""\n{OWN_CALL}'), OWN_FALLBACK]),
    Change("triton tried", [prefix_body(TRIED), OWN_FALLBACK, TRITON_FLAG]),
    Change("causal, triton tried", [*CAUSAL, prefix_body(TRIED), OWN_FALLBACK, TRITON_FLAG]),
    Change("own long decode", [OWN_DECODE]),
    Change(
        "inline fallback",
        [
            prefix_body("def attend(q):\n    raise NotImplementedError\nreturn attend(query)"),
            NO_KERNEL_IMPORT,
            rewrite(PAGED, "from dataclasses import dataclass", "from __future__ import annotations\n{old}"),
            rewrite(PAGED, r"ops.copy_blocks\([^\n]*", "{old}\n# 文件结束"),
        ],
    ),
]


def tiles(template: str) -> Step:
    return rewrite(PREFILL, r"BLOCK = 128 if [^\n]*\n +NUM_WARPS = 8", template)


def branches(*conditions: str) -> str:
    heads = [f"if {conditions[0]}:", *(f"elif {condition}:" for condition in conditions[1:]), "else:"]
    return "\n".join(f"{head}\n    BLOCK = {16 << n % 3}\n    NUM_WARPS = {1 << n % 4}" for n, head in enumerate(heads))


NO_HALVING = rewrite(PREFILL, r"if q.dtype is torch.float32:\n +BLOCK = BLOCK // 2", "# fp16 only")
SIX_BRANCHES = branches(*(f"q.shape[-1] >= {size}" for size in (256, 192, 128, 96, 64)))

TILES = [
    Change("tiles untouched"),
    Change("tiles fixed", [tiles("BLOCK = 32  # 16 SMs\nNUM_WARPS = 2")]),
    Change("tiles in six branches", [tiles(SIX_BRANCHES)]),
    Change("tiles by dtype", [NO_HALVING, tiles(branches("q.dtype is torch.float32", "q.shape[-1] > 128"))]),
    Change("tiles as a pair", [NO_HALVING, tiles("BLOCK, NUM_WARPS = (32, 4) if q.shape[-1] > 128 else (64, 4)")]),
    Change("warps set late", [rewrite(PREFILL, r"sm_scale = 1.0 / [^\n]*", "{old}\nif Lk > 128:\n    NUM_WARPS = 2")]),
    Change(
        "block set late",
        [rewrite(PREFILL, r"sm_scale = 1.0 / [^\n]*", "{old}\nif Lk > 128:\n    BLOCK = min(BLOCK, 32)")],
    ),
]

KV_WRITE = r"PagedAttention.write_to_paged_cache\(.*?v_scale\)"
DENSE = r"out = self._run_memory_efficient_xformers_forward\(.*?attn_type\)"
PAGED_PREFILL = r"out = PagedAttention.forward_prefix\(.*?\n +\)"
OWN_PROFILE = add(
    PROFILE,
    "import contextlib\n\n@contextlib.contextmanager\ndef bi100_timer(name, **tags):\n    yield\n\n"
    "def bi100_count(name):\n    pass\n",
)


def timed(call: str, timer: str) -> Step:
    return rewrite(XFORMERS, call, f"with {timer}:\n    {{old}}")


def xformers_import(lines: str) -> Step:
    return rewrite(XFORMERS, "from vllm.logger import init_logger", f"{{old}}\n{lines}")


def all_timed(form: str) -> list[Step]:
    calls = {"kv_write": KV_WRITE, "dense_prefill": DENSE, "paged_prefill": PAGED_PREFILL}
    return [OWN_PROFILE, *(timed(call, form.format(name)) for name, call in calls.items())]


IMPORT_TIMER = "from vllm.bi100_profile import bi100_timer"

TIMERS = [
    Change("timers untouched"),
    Change("own profile module", [OWN_PROFILE]),
    Change(
        "all timed", [*all_timed('bi100_timer("xformers.{}")'), xformers_import(IMPORT_TIMER)], ("attention_timers",)
    ),
    Change(
        "all timed, with tags",
        [
            *all_timed("bi100_timer(\n        'xformers.{}', tokens=len(query))"),
            xformers_import("from vllm.bi100_profile import (bi100_count,\n    bi100_timer)"),
        ],
        ("attention_timers",),
    ),
    Change(
        "one timed", [OWN_PROFILE, xformers_import(IMPORT_TIMER), timed(KV_WRITE, 'bi100_timer("xformers.kv_write")')]
    ),
    Change(
        "one timed, through the module",
        [
            OWN_PROFILE,
            xformers_import("from vllm import bi100_profile"),
            timed(DENSE, 'bi100_profile.bi100_timer("xformers.dense_prefill")'),
        ],
    ),
    Change(
        "timed under another name, imported there",
        [
            OWN_PROFILE,
            rewrite(XFORMERS, PAGED_PREFILL, f'{IMPORT_TIMER}\nwith bi100_timer("attention"):\n    {{old}}'),
        ],
    ),
]

OWN_SDPA = rewrite(
    XFORMERS,
    r"def _run_memory_efficient_xformers_forward\(",
    "def _run_sdpa_fallback(self, query, key, value, attn_metadata):\n    raise NotImplementedError\n\n{old}",
)
SDPA_CALL = "self._run_sdpa_fallback(query, key, value, {})"

WIDE_HEADS = [
    Change("heads untouched"),
    Change(
        "sdpa first in the dense method",
        [
            OWN_SDPA,
            rewrite(
                XFORMERS,
                "original_query = query *",
                f"if self.head_size > 128:\n    return {SDPA_CALL.format('attn_metadata')}\n{{old}}",
            ),
        ],
        ("wide_head_prefill",),
    ),
    Change(
        "sdpa beside the dense kernel",
        [
            OWN_SDPA,
            rewrite(
                XFORMERS,
                r"out = xops.memory_efficient_attention_forward\(\n +query,.*?scale\)",
                f"if self.head_size > 128:\n    out = {SDPA_CALL.format('attn_metadata')}\nelse:\n    {{old}}",
            ),
        ],
        ("wide_head_prefill",),
    ),
    Change(
        "sdpa in forward",
        [
            OWN_SDPA,
            rewrite(
                XFORMERS,
                DENSE,
                f"if self.head_size > 128:\n    out = {SDPA_CALL.format('prefill_meta')}\nelse:\n    {{old}}",
            ),
        ],
        ("wide_head_prefill",),
    ),
    Change(
        "sdpa in place of the dense call",
        [OWN_SDPA, rewrite(XFORMERS, DENSE, f"out = {SDPA_CALL.format('prefill_meta')}")],
        ("wide_head_prefill",),
    ),
]


def passed_prefix(template: str) -> Step:
    return rewrite(RUNNER, r"pass(?=\n +elif context_len < prefix_cache_len)", template)


CLEAR = "inter_data.prefix_cache_hit = False"
PASSED = "if prefix_cache_len <= context_len:"
REVERSED = rewrite(RUNNER, PASSED, "if context_len >= prefix_cache_len:")
FIXED = ("prefix_cache_fix",)

PREFIX_CACHE = [
    Change("cache untouched"),
    Change("flag cleared", [passed_prefix(f"# Use the full block table.\n{CLEAR}")], FIXED),
    Change("flag cleared after pass", [passed_prefix(f"pass\n{CLEAR}\nreturn")], FIXED),
    Change("flag cleared, test reversed", [passed_prefix(CLEAR), REVERSED], FIXED),
    Change(
        "flag computed",
        [rewrite(RUNNER, PASSED, "inter_data.prefix_cache_hit = context_len < prefix_cache_len\n{old}")],
    ),
    Change("flag cleared in a chain", [passed_prefix("inter_data.prefix_cache_hit = prefix_cache_hit = False")]),
    Change(
        "flag cleared for another reason",
        [rewrite(RUNNER, r"return(?=\n\n +assert computed_block_nums is not None)", f"{CLEAR}\n{{old}}")],
    ),
]

OWN_OVERRIDE = add(ENV_OVERRIDE, 'import os\n\nos.environ["SITE_SETTING"] = "1"\n')
FIRST_IMPORT = r"from vllm.engine.arg_utils [^\n]*"

START_UP = [
    Change("start untouched"),
    Change("own override", [OWN_OVERRIDE, rewrite(INIT, FIRST_IMPORT, "import vllm.env_override  # first\n{old}")]),
    Change("own override, relative", [OWN_OVERRIDE, rewrite(INIT, FIRST_IMPORT, "from . import env_override\n{old}")]),
    Change(
        "own override, late and in a try",
        [OWN_OVERRIDE, rewrite(INIT, FIRST_IMPORT, "{old}\ntry:\n    import vllm.env_override\nexcept:\n    pass")],
    ),
    Change("own override, never imported", [OWN_OVERRIDE]),
    Change("own infer script", [add("vllm/patch_ixformer_infer.py", "import ixformer._C\n")]),
    Change("no docstring", [rewrite(INIT, '"""vLLM[^\n]*', "\ufeff# -*- coding: utf-8 -*-")]),
]

# In the order in which their steps can follow one another.
KINDS = [TRITON_IMPORT, PAGED_ATTENTION, TILES, TIMERS, WIDE_HEADS, PREFIX_CACHE, START_UP]


def mixes() -> list[list[Change]]:
    """Trees with one spelling of every kind each, which together have every spelling. The first is untouched."""
    return [[kind[n % len(kind)] for kind in KINDS] for n in range(max(map(len, KINDS)))]
