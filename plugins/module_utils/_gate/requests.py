"""The requests that prove a server, sized from its own flags."""

from __future__ import annotations

import itertools
import random
import time
from dataclasses import dataclass
from typing import Any

from .._base.errors import Failure
from .._base.store import fingerprint
from .._serving.client import Client
from .._serving.facts import Facts
from . import answers
from .answers import Answer
from .records import Observed, SmokeRecord

_TEXT = (
    "The night shift checked every rack before the morning traffic came. Each server loaded its model, answered one "
    "short question and went back into the pool. Nobody outside the room noticed, which was the whole point of it. "
)


@dataclass(frozen=True)
class Smoke:
    client: Client
    timeout: float

    def model(self) -> dict[str, Any]:
        listing = self.client.json("/v1/models", timeout=self.timeout)
        try:
            return {"name": listing["data"][0]["id"], "length": listing["data"][0].get("max_model_len") or 2048}
        except (KeyError, IndexError, TypeError):
            raise Failure(f"/v1/models lists no model: {str(listing)[:300]}") from None

    def complete(self, model: str, prompt: object, tokens: int = 1, extra_time: float = 0) -> tuple[Answer, float]:
        # Never `echo` or `prompt_logprobs`: either kills vLLM 0.6.3 on a cache hit.
        body = {"model": model, "prompt": prompt, "max_tokens": tokens, "temperature": 0, "logprobs": 5}
        started = time.monotonic()
        completion = self.client.json("/v1/completions", {**body, "ignore_eos": True}, self.timeout + extra_time)
        return answers.parse(completion), time.monotonic() - started

    def short(self, model: dict[str, Any]) -> SmokeRecord:
        """One request of less than a cache block, which can't hit the prefix cache."""
        return SmokeRecord(model["name"], round(self.complete(model["name"], "Hi")[1], 4))

    def full(self, model: dict[str, Any], facts: Facts, compile_timeout: float) -> Observed:
        name, room = model["name"], model["length"] - 8
        block = facts.shapes.block_size
        chunk = facts.shapes.max_batched_tokens if facts.chunked else 512
        size = min(chunk + 2 * block + 5, max(room // 2, min(room, chunk + 1)))
        words = self.client.json("/tokenize", {"model": name, "prompt": _TEXT}, self.timeout)["tokens"]

        def text(length: int) -> list[int]:
            return list(itertools.islice(itertools.cycle(words), length))

        # The fixed prompt goes first, so that compiling a kernel isn't timed as prefill.
        fixed, _ = self.complete(name, text(size), 4, compile_timeout)
        # A block's hash covers all before it, so a new first block makes the whole prompt uncached.
        fresh = (random.choices(words, k=block) + text(size))[:size]
        first, seconds = self.complete(name, fresh)
        twice = first, self.complete(name, fresh)[0]
        self.complete(name, (fresh + text(2 * chunk + block + 3))[:room], 2)
        basis = [facts.model, facts.shapes.dtype, facts.quantization, facts.config, text(size)]
        return Observed(SmokeRecord(name, round(seconds, 4), size, fingerprint(basis), fixed), twice=twice)
