"""A site's own command line, changed only where the lab's machine needs it."""

import argparse
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lab.node import BIN, PYTHON

_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"python[\d.]*")


@dataclass(frozen=True)
class SiteCommand:
    variables: dict[str, str]
    entry: list[str]  # `vllm serve`, or Python with its module or file; the program's path is from a node's folder
    model: str  # as the site names it
    ranks: int | None
    context_tokens: int | None
    batch_tokens: int | None
    flags: list[str]  # all that the lab leaves alone

    @classmethod
    def read(cls, words: Sequence[str]) -> Self:
        """Read `[NAME=VALUE...] python -m MODULE FLAGS`, or the same with `vllm serve MODEL`."""
        assignments = list(itertools.takewhile(_VARIABLE.match, words))
        variables = dict(word.split("=", 1) for word in assignments)
        entry, arguments = _split_off_entry([_absolute(word) for word in words[len(assignments) :]])
        positional = ""
        if arguments[:1] == ["serve"] and arguments[1:] and not arguments[1].startswith("-"):
            entry, positional, arguments = [*entry, "serve"], arguments[1], arguments[2:]
        known, flags = _parse(arguments)
        model = positional or known.model
        return cls(variables, entry, model, known.ranks, known.max_model_len, known.max_num_batched_tokens, flags)

    def for_node(self, node: Path, model: str, port: int, ranks: int | None, context: int, chunk: int) -> list[str]:
        """Return the command with a node's programs, model and port, and with at most these numbers of tokens."""
        context = min(context, self.context_tokens or context)
        batch = context  # without chunks, vLLM wants room for a whole prompt
        if self._chunks_prefills():
            batch = min(chunk, self.batch_tokens or chunk)
        command = [str(node / self.entry[0]), *self.entry[1:]]
        command += [model] if self.entry[-1] == "serve" else ["--model", model]
        command += ["--port", str(port), "--max-model-len", str(context), "--max-num-batched-tokens", str(batch)]
        if ranks:
            command += ["--tensor-parallel-size", str(ranks)]
        if not self._has("--max-num-seqs"):  # vLLM's 256 must fit in a batch
            command += ["--max-num-seqs", "8"]
        return [*command, *self.flags]

    def _has(self, flag: str) -> bool:
        return any(word.partition("=")[0].replace("_", "-") == flag for word in self.flags)

    def _chunks_prefills(self) -> bool:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument(*_spellings("--enable-chunked-prefill"), nargs="?", const="true", default="")
        return parser.parse_known_args(self.flags)[0].enable_chunked_prefill.lower() == "true"


def _absolute(word: str) -> str:
    """Return a file's whole path, since a node's server runs in a folder of its own, and any other word as it is."""
    is_file = len(word) < 255 and "." in word and Path(word).is_file()
    return str(Path(word).absolute()) if is_file else word


def _split_off_entry(words: list[str]) -> tuple[list[str], list[str]]:
    program, arguments = Path(words[0]).name if words else "", words[1:]
    if program == "vllm":
        return [f"{BIN}/vllm"], arguments
    if _PYTHON.fullmatch(program):
        options = list(itertools.takewhile(lambda word: word.startswith("-"), arguments))
        return [PYTHON, *arguments[: len(options) + 1]], arguments[len(options) + 1 :]
    raise ValueError(
        f"the command starts with {program or 'no program'}, and the lab needs the server's own: "
        "`python3 -m vllm.entrypoints.openai.api_server ...` or `vllm serve ...`, without quotes around it."
    )


def _spellings(flag: str) -> tuple[str, str]:
    return flag, "--" + flag[2:].replace("-", "_")


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return the flags that the lab sets, and all other words."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flag in ("--model", "--host", "--port"):
        parser.add_argument(flag, default="")
    parser.add_argument("-tp", *_spellings("--tensor-parallel-size"), dest="ranks", type=int)
    parser.add_argument(*_spellings("--max-model-len"), type=int)
    parser.add_argument(*_spellings("--max-num-batched-tokens"), type=int)
    try:
        return parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise ValueError(f"the server's command can't be read: {error}") from error
