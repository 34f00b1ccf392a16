"""Private vLLM 0.6.3 installs: the release, and a likeness of the vendor's build derived from it."""

from __future__ import annotations

import base64
import compileall
import csv
import hashlib
import re
import shutil
import sys
from pathlib import Path

from lab.cache import CACHE, cached
from lab.releases import unpack

VERSION = "0.6.3"
VENDOR_VERSION = f"{VERSION}+corex.3.2.3"

# What the vendor changed: by file, a regular expression that matches once, and its replacement.
_VENDOR_EDITS = {
    "triton_utils/importing.py": [(r"HAS_TRITON = find_spec[^\n]*", "HAS_TRITON = False")],
    "triton_utils/__init__.py": [
        (r"if HAS_TRITON:\n\n    (from .*?)    (from .*?)    (__all__)", r"\1\2\3"),
    ],
    "attention/ops/paged_attn.py": [
        (r"use_v1 = \(.*?\)\)\n", "use_v1 = True\n"),
        (r"(ops\.paged_attention_v1\(.*?alibi_slopes,\n).*?( {12}\))", r"\1\2"),
    ],
    "attention/backends/xformers.py": [
        (r"from xformers import", "from ixformer.contrib.xformers import"),
        (r"from xformers\.ops", "from ixformer.contrib.xformers.ops"),
        (
            r"(self\.num_queries_per_kv = [^\n]*\n)",
            r"\1        self.head_mapping = torch.arange(num_heads) // self.num_queries_per_kv  \n",
        ),
        (r"(self\.kv_cache_dtype,\s+)self\.num_kv_heads,", r"\1self.head_mapping,"),
        (r"(original_query = query)\n.*?( {8}# Set attention bias)", r"\1 \n        \n\2"),
        (r"\n\Z", ""),
    ],
    "_custom_ops.py": [
        (r"(import torch\.library\n)", r"\1from ixformer import functions as ixformer_functions\n"),
        (r"def paged_attention_v1\(.*?\n\n\n", "paged_attention_v1 = ixformer_functions.paged_attention_v1\n\n\n"),
        (r"torch\.ops\._C_cache_ops\.reshape_and_cache\(", "ixformer_functions.reshape_and_cache("),
    ],
}


def release(dest: Path, bytecode: bool = False) -> Path:
    """Copy the release into the site folder `dest`, and return that. Ask for `bytecode` if it will be imported."""
    return _copy(unpack("vllm", VERSION), dest, bytecode)


def vendor(dest: Path, bytecode: bool = False) -> Path:
    """The same for the vendor's build. Importing it needs the stand-ins of `lab.virtual.install`."""
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    return _copy(cached(CACHE / "trees" / f"vendor-{recipe}", _derive_vendor), dest, bytecode)


def _copy(source: Path, dest: Path, bytecode: bool) -> Path:
    """Copies, not links, so that a test may write to any file. They keep their times, so bytecode stays valid."""

    def compile_into(folder: Path) -> None:
        compileall.compile_dir(_copy(source, folder, bytecode=False), quiet=1)

    if bytecode:
        source = cached(CACHE / "trees" / f"{source.name}-{sys.implementation.cache_tag}", compile_into)
    ignore = None if bytecode else shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, dest, ignore=ignore, dirs_exist_ok=True)
    return Path(dest)


def _derive_vendor(site: Path) -> None:
    release(site)
    for name, edits in _VENDOR_EDITS.items():
        for pattern, replacement in edits:
            _substitute(site / "vllm" / name, pattern, replacement)
    metadata = (site / f"vllm-{VERSION}.dist-info").rename(site / f"vllm-{VENDOR_VERSION}.dist-info")
    _substitute(metadata / "METADATA", rf"\nVersion: {VERSION}\n", f"\nVersion: {VENDOR_VERSION}\n")
    _write_record(site, metadata / "RECORD")


def _substitute(path: Path, pattern: str, replacement: str) -> None:
    text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"), flags=re.DOTALL)
    if count != 1:
        raise ValueError(f"{pattern!r} matches {path} {count} times")
    path.write_text(text, encoding="utf-8")


def _write_record(site: Path, record: Path) -> None:
    rows = []
    for path in sorted(site.rglob("*")):
        if path.is_file() and path != record:
            content = path.read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            name = path.relative_to(site).as_posix()
            rows.append([name, f"sha256={digest}", str(len(content))])
    with record.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([*rows, [record.relative_to(site).as_posix(), "", ""]])
