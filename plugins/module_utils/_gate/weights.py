"""A cheap fingerprint of a model's files, which is the same on every node that has the same model."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._base.procs import Process
from .._base.store import fingerprint

_ENDINGS = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".json", ".model", ".tiktoken", ".jinja", ".py")
_WHOLE_BYTES = 32 << 20  # a larger file is sampled
_SAMPLES = 256
_SAMPLE_BYTES = 4096


@dataclass(frozen=True)
class Weights:
    """The identity of a model's files. All fields are empty if the files can't be read."""

    folder: str = ""
    content: str = ""  # a hash of the files' names and contents
    stamp: str = ""  # a hash of their sizes, inodes and times. While it is the same, `content` isn't computed again
    written: float = 0  # when a file last changed on this node


def read(server: Process, folder: str, known: Weights) -> Weights:
    """Identify the model's files as the server sees them. They are opened only if `known` is out of date."""
    if not folder:
        return Weights()
    path = _path_through_proc(server, folder)
    try:
        entries = path.iterdir() if path.is_dir() else [path]
        files = sorted(entry for entry in entries if _is_model_file(entry))
        stats = [(file.name, file.stat()) for file in files]
        stamp = fingerprint([(name, stat.st_size, stat.st_ino, stat.st_ctime_ns) for name, stat in stats])
        content = known.content if stamp == known.stamp else fingerprint([(f.name, _digest(f)) for f in files])
    except OSError:
        return Weights()
    return Weights(folder, content, stamp, max(stat.st_ctime for _, stat in stats)) if stats else Weights()


def config(server: Process, folder: str, name: str) -> dict[str, Any]:
    """Return one of the model's JSON files, which is empty where it can't be read."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        if folder:
            return dict(json.loads((_path_through_proc(server, folder) / name).read_bytes()))
    return {}


def end_tokens(server: Process, folder: str) -> list[int]:
    """Return the ids of the tokens that end the model's answers. Empty where its files don't tell."""
    settings = config(server, folder, "generation_config.json") or config(server, folder, "config.json")
    given = settings.get("eos_token_id", (settings.get("text_config") or {}).get("eos_token_id"))
    return [token for token in (given if isinstance(given, list) else [given]) if isinstance(token, int)]


def _path_through_proc(server: Process, folder: str) -> Path:
    """Return a path to the folder through /proc, which also works for a server in a container."""
    return Path(f"/proc/{server.pid}/{'root' if os.path.isabs(folder) else 'cwd'}/{folder}")


def _is_model_file(path: Path) -> bool:
    return not path.name.startswith(".") and (path.suffix in _ENDINGS or path.name == "merges.txt") and path.is_file()


def _digest(path: Path) -> str:
    """Return a hash of the file's size and content. Of a large file, only evenly spaced samples are read."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb", buffering=0) as file:
        if size <= _WHOLE_BYTES:
            digest.update(file.read())
        else:
            for sample in range(_SAMPLES):
                digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, (size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1)))
    return digest.hexdigest()


def changed(now: Weights, recorded: Weights, loaded_at: float) -> bool:
    """Return whether the model's files differ from the recorded ones.

    If either hash is missing, return whether a file was written after the server loaded them, at `loaded_at`.
    """
    if now.content and recorded.content:
        return now.content != recorded.content
    return now.written > loaded_at
