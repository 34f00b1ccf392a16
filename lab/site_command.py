"""Read a user's own server command, and adapt its program, model, port and sizes to a lab node."""

import argparse
import itertools
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lab.node import BIN, PYTHON

_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"python[\d.]*")
_VLLM_SEQUENCES = 256  # its default for --max-num-seqs


@dataclass(frozen=True)
class SiteCommand:
    variables: dict[str, str]
    entry: list[str]  # `vllm serve`, or Python with its module or file; the program's path is from a node's folder
    model: str  # as the site names it
    ranks: int | None
    context_tokens: int | None
    batch_tokens: int | None
    chunked: bool
    sequences: int
    flags: list[str]  # all that the lab leaves alone

    @classmethod
    def read(cls, words: Sequence[str]) -> Self:
        """Read `[NAME=VALUE...] python -m MODULE FLAGS`, or the same with `vllm serve MODEL`, also as one word."""
        if len(words) == 1:
            words = shlex.split(words[0])
        assignments = list(itertools.takewhile(_VARIABLE.match, words))
        command = [_with_whole_path(word) for word in words[len(assignments) :]]
        entry, arguments = _split_off_entry(command)
        if arguments[:1] == ["serve"]:
            if len(arguments) < 2 or arguments[1].startswith("-"):
                raise ValueError("in the server's command, name the model right after `serve`.")
            entry = [*entry, "serve"]
            arguments = ["--model", *arguments[1:]]
        replaced, flags = _parse(_replaced_flags(), arguments)
        kept, _ = _parse(_kept_flags(), flags)
        return cls(
            variables=dict(word.split("=", 1) for word in assignments),
            entry=entry,
            model=replaced.model,
            ranks=replaced.ranks,
            context_tokens=replaced.max_model_len,
            batch_tokens=replaced.max_num_batched_tokens,
            chunked=kept.enable_chunked_prefill.lower() == "true",
            sequences=kept.max_num_seqs,
            flags=flags,
        )

    def for_node(self, node: Path, model: str, port: int, ranks: int | None, context: int, chunk: int) -> list[str]:
        """Return the command as a lab node runs it, with the node's own program, model and port.

        Its context is at most `context` tokens, and with chunked prefill its batch is at most `chunk`.
        """
        context = min(context, self.context_tokens or context)
        batch = min(chunk, self.batch_tokens or chunk) if self.chunked else context
        batch = max(batch, self.sequences)  # vLLM refuses a batch with fewer tokens than --max-num-seqs
        command = [str(node / self.entry[0]), *self.entry[1:]]
        command += [model] if self.entry[-1] == "serve" else ["--model", model]
        command += ["--port", str(port), "--max-model-len", str(context), "--max-num-batched-tokens", str(batch)]
        if ranks:
            command += ["--tensor-parallel-size", str(ranks)]
        return [*command, *self.flags]


def _with_whole_path(word: str) -> str:
    """Return the word with a file's path made absolute, also in `--flag=PATH`. Other words stay as they are.

    A node's server runs in another folder, where a relative path wouldn't be found.
    """
    flag = word[: word.find("=") + 1] if word.startswith("--") else ""
    value = word.removeprefix(flag)
    if "." in value and os.path.isfile(value):
        return flag + os.path.abspath(value)
    return word


def _split_off_entry(words: list[str]) -> tuple[list[str], list[str]]:
    """Split a command into the words that start vLLM, with the node's own program first, and vLLM's arguments."""
    program = Path(words[0]).name if words else "no program"
    arguments = words[1:]
    if program == "vllm":
        return [f"{BIN}/vllm"], arguments
    if not _PYTHON.fullmatch(program):
        raise ValueError(
            f"the command starts with {program}, and the lab needs the server's own: "
            "`python3 -m vllm.entrypoints.openai.api_server ...` or `vllm serve ...`."
        )
    for index, word in enumerate(arguments):
        is_module = index > 0 and arguments[index - 1] == "-m"
        if is_module or word.endswith(".py"):
            return [PYTHON, *arguments[: index + 1]], arguments[index + 1 :]
    raise ValueError(f"the command gives {program} neither `-m MODULE` nor a .py file to run.")


def _replaced_flags() -> argparse.ArgumentParser:
    """Return a parser of the flags whose values the lab chooses."""
    parser = _parser()
    for flag in ("--model", "--host", "--port"):
        parser.add_argument(flag, default="")
    parser.add_argument("-tp", *_spellings("--tensor-parallel-size"), dest="ranks", type=int)
    parser.add_argument(*_spellings("--max-model-len"), type=int)
    parser.add_argument(*_spellings("--max-num-batched-tokens"), type=int)
    return parser


def _kept_flags() -> argparse.ArgumentParser:
    """Return a parser of the flags that the lab reads, but leaves as they are."""
    parser = _parser()
    parser.add_argument(*_spellings("--enable-chunked-prefill"), nargs="?", const="true", default="false")
    parser.add_argument(*_spellings("--max-num-seqs"), type=int, default=_VLLM_SEQUENCES)
    return parser


def _parser() -> argparse.ArgumentParser:
    return argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)


def _spellings(flag: str) -> tuple[str, str]:
    """Return the flag with hyphens and with underscores, since vLLM takes both."""
    return flag, "--" + flag[2:].replace("-", "_")


def _parse(parser: argparse.ArgumentParser, arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return the flags that the parser knows, and all other words."""
    try:
        return parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise ValueError(f"the server's command can't be read: {error}") from error
