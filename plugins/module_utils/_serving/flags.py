"""Read a server's command line."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Sequence

from .._base.errors import Refusal

_SHORT = {"-tp": "--tensor-parallel-size", "-pp": "--pipeline-parallel-size"}
_CHUNKED_ABOVE = 32768  # vLLM turns chunked prefill on by itself for a longer context


def position(command: Sequence[str], name: str) -> tuple[slice, str] | None:
    """The words that give an option last, and its value, which is empty for a switch."""
    for at in reversed(range(len(command))):
        option, equals, value = command[at].partition("=")
        if _SHORT.get(option, option).replace("_", "-") == name:
            follows = not equals and at + 1 < len(command) and not re.match(r"--?[a-z]", command[at + 1])
            return slice(at, at + 1 + follows), command[at + 1] if follows else value
    return None


@dataclass(frozen=True)
class Flags:
    command: Sequence[str]

    def get(self, name: str) -> str | None:
        found = position(self.command, name)
        return found[1] if found else None

    def number(self, name: str, default: int) -> int:
        value = self.get(name)
        if value is not None and not value.isdecimal():
            raise Refusal(f"The server's command has {name} {value!r}, which is not a whole number.")
        return int(value) if value else default

    def is_vllm(self) -> bool:
        return any(re.search(r"(^|/)vllm($|\.entrypoints\.|/entrypoints/)", word) for word in self.command)

    def model(self) -> str:
        after_serve = dict(zip(self.command, self.command[1:])).get("serve", "")
        return self.get("--model") or self.get("--model-path") or after_serve

    def ranks(self) -> int:
        return self.number("--tensor-parallel-size", 1) * self.number("--pipeline-parallel-size", 1)

    def caches_prefixes(self) -> bool:
        return self.get("--enable-prefix-caching") is not None

    def chunks(self, max_model_len: int) -> bool:
        value = self.get("--enable-chunked-prefill")
        if value is None:
            return max_model_len > _CHUNKED_ABOVE and not self.caches_prefixes()
        return value.lower() != "false"

    def batched_tokens(self, max_model_len: int) -> int:
        return self.number("--max-num-batched-tokens", 512 if self.chunks(max_model_len) else max(max_model_len, 2048))
