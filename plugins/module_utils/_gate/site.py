"""The site's own prompts, from `bi100_gate_prompts`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from .._base.errors import Refusal

MOST = 100
_KEYS = ("name", "request", "contains", "matches")


@dataclass(frozen=True)
class SitePrompt:
    name: str
    request: Mapping[str, Any]  # the JSON body
    contains: str = ""
    matches: str = ""

    def missing_in(self, text: str) -> str:
        """What the answer lacks, if anything."""
        if self.contains not in text:
            return f"the text {self.contains!r}"
        return "" if re.search(self.matches, text) else f"a match of {self.matches!r}"


def read(entries: Sequence[Any]) -> tuple[SitePrompt, ...]:
    if len(entries) > MOST:
        raise Refusal(f"bi100_gate_prompts has {len(entries)} entries, and {MOST} is the most.")
    for number, entry in enumerate(entries, 1):
        if mistake := _mistake(entry):
            raise Refusal(f"bi100_gate_prompts, entry {number}: {mistake}.")
    return tuple(
        SitePrompt(
            str(entry.get("name") or f"entry {number}"),
            entry["request"],
            entry.get("contains", ""),
            entry.get("matches", ""),
        )
        for number, entry in enumerate(entries, 1)
    )


def _mistake(entry: Any) -> str:
    if not isinstance(entry, dict):
        return "it must be a mapping with `request`, and `contains` or `matches`"
    for key in entry.keys() - set(_KEYS):
        return f"the key `{key}` is unknown. The choices are: {', '.join(_KEYS)}"
    for key in entry.keys() & {"contains", "matches"}:
        if not isinstance(entry[key], str) or not entry[key]:
            return f"`{key}` must be text that isn't empty, and is {entry[key]!r}. Put it in quotes"
    if not entry.keys() & {"contains", "matches"}:
        return "it needs `contains` or `matches`"
    try:
        re.compile(entry.get("matches", ""))
    except (re.error, RecursionError, OverflowError) as error:
        return f"`matches` is no regular expression: {error}"
    return _mistake_in_request(entry.get("request"))


def _mistake_in_request(request: Any) -> str:
    if not isinstance(request, dict) or len(request.keys() & {"prompt", "messages"}) != 1:
        return "`request` must be a mapping with either `prompt` or `messages`"
    messages, tokens = request.get("messages"), request.get("max_tokens", 1)
    if "prompt" in request and not (request["prompt"] and isinstance(request["prompt"], (str, list))):
        return "`prompt` must be text, or a list of token ids"
    if "messages" in request and not (
        messages and isinstance(messages, list) and all(isinstance(each, dict) and "role" in each for each in messages)
    ):
        return "`messages` must be a list of mappings, each with `role` and `content`"
    if not isinstance(tokens, int) or tokens < 1:
        return f"`max_tokens` must be a whole number from 1 up, and is {tokens!r}"
    if request.get("echo") or request.get("prompt_logprobs") is not None:
        return "`echo` and `prompt_logprobs` can't be used, since they kill vLLM 0.6.3 on a cache hit"
    return ""
