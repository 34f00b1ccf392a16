"""The operator's own prompts, from `bi100_gate_prompts`, and what each demands of its reply."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from .._base.errors import Refusal
from .replies import Completion

MOST = 100
_TEXT_KEYS = ("contains", "matches")
_ANSWER_KEYS = ("reasoning", "tool_call", "finish_reason")
_EXPECTATION_KEYS = (*_TEXT_KEYS, *_ANSWER_KEYS, "status")
_SHOWN = 300


@dataclass(frozen=True)
class Text:
    """What a text must have. By default, any will do."""

    contains: str = ""
    matches: str = ""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Text:
        return cls(given.get("contains", ""), given.get("matches", ""))

    def unmet(self, what: str, text: str) -> str:
        """Say what the text lacks, if anything. `what` names it."""
        if self.contains not in text:
            return f"{what} lacks the text {self.contains!r}: {text[:_SHOWN]!r}"
        if not re.search(self.matches, text):
            return f"{what} lacks a match of {self.matches!r}: {text[:_SHOWN]!r}"
        return ""


@dataclass(frozen=True)
class ToolCall:
    """The tool call that an answer must have."""

    name: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)  # the real call may have further arguments
    text: Text = Text()  # what the arguments' raw text must have

    def unmet(self, name: str, arguments: str) -> str:
        """Say how a call differs from this one, if it does."""
        if self.name and name != self.name:
            return f"it calls {name}, and not {self.name}"
        try:
            given = json.loads(arguments)
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict):
            return f"the arguments of {name} are no JSON object: {arguments[:_SHOWN]!r}"
        for key, value in self.arguments.items():
            if key not in given or not _same_json(given[key], value):
                return f"the argument `{key}` of {name} is not {json.dumps(value)}: {arguments[:_SHOWN]!r}"
        return self.text.unmet(f"the call of {name}", arguments)


def _same_json(given: object, wanted: object) -> bool:
    """Compare as JSON does, in which true is not 1."""
    return given == wanted and isinstance(given, bool) == isinstance(wanted, bool)


@dataclass(frozen=True)
class SitePrompt:
    """One entry of `bi100_gate_prompts`: a request, and the demands on its reply."""

    name: str
    request: Mapping[str, Any]  # the JSON body
    answer: Text = Text()  # applies to the error's text if `status` isn't 200
    reasoning: Text = Text()
    tool_call: ToolCall | None = None
    finish_reason: str = ""
    status: int = 200

    def unmet(self, status: int, error: str, got: Completion) -> str:
        """Say what the reply lacks, if anything."""
        if status != self.status:
            wanted = f"the status is {status or 'missing'}, and not {self.status}"
            return f"{wanted}: {error.rstrip('.')}" if error else wanted
        if status != 200:
            return self.answer.unmet("the error", error)
        if error:
            return error.rstrip(".")
        return self._unmet_by_answer(got) or self._unmet_by_calls(got) or self._unmet_by_finish(got)

    def _unmet_by_answer(self, got: Completion) -> str:
        lacks = self.answer.unmet("the answer", got.content)
        if lacks and got.reasoning and not self.answer.unmet("", got.reasoning):
            return f"{lacks}. Only the reasoning has it"
        if lacks and got.calls:
            return f"{lacks}. It is a call of {got.calls[0][0]}, which `tool_call` can demand"
        return lacks or self.reasoning.unmet("the reasoning", got.reasoning)

    def _unmet_by_calls(self, got: Completion) -> str:
        if not self.tool_call:
            return ""
        if not got.calls:
            return f"no tool is called, and the answer is {got.content[:_SHOWN]!r}"
        candidates = [call for call in got.calls if call[0] == self.tool_call.name] or got.calls
        flaws = [self.tool_call.unmet(name, arguments) for name, arguments in candidates]
        return flaws[0] if all(flaws) else ""

    def _unmet_by_finish(self, got: Completion) -> str:
        if self.finish_reason and got.finish != self.finish_reason:
            return f"the finish_reason is `{got.finish}`, and not `{self.finish_reason}`"
        return ""


def read(entries: Sequence[Any]) -> tuple[SitePrompt, ...]:
    """Return the entries of bi100_gate_prompts as prompts, and refuse the first mistake."""
    if len(entries) > MOST:
        raise Refusal(f"bi100_gate_prompts has {len(entries)} entries, and {MOST} is the most.")
    for number, entry in enumerate(entries, 1):
        if mistake := _mistake(entry):
            raise Refusal(f"bi100_gate_prompts, entry {number}: {mistake}.")
    return tuple(_prompt(entry, number) for number, entry in enumerate(entries, 1))


def _prompt(entry: Mapping[str, Any], number: int) -> SitePrompt:
    call = entry.get("tool_call")
    return SitePrompt(
        name=str(entry.get("name") or f"entry {number}"),
        request=entry["request"],
        answer=Text.of(entry),
        reasoning=Text.of(entry.get("reasoning", {})),
        tool_call=ToolCall(call.get("name", ""), call.get("arguments", {}), Text.of(call)) if call else None,
        finish_reason=entry.get("finish_reason", ""),
        status=int(entry.get("status", 200)),
    )


def _mistake(entry: Any) -> str:
    """Say what is wrong with an entry, or return an empty text."""
    if not isinstance(entry, dict):
        return "it must be a mapping with `request`, and a demand such as `contains`"
    if mistake := _mistake_in_keys(
        entry, ("name", "request", *_EXPECTATION_KEYS), texts=(*_TEXT_KEYS, "finish_reason")
    ):
        return mistake
    if not entry.keys() & _EXPECTATION_KEYS:
        return f"it needs at least one of: {', '.join(_EXPECTATION_KEYS)}"
    return (
        _mistake_in_request(entry.get("request"))
        or _mistake_in_part(entry, "reasoning", _TEXT_KEYS)
        or _mistake_in_part(entry, "tool_call", ("name", "arguments", *_TEXT_KEYS))
        or _mistake_in_status(entry)
    )


def _mistake_in_keys(given: Mapping[str, Any], keys: Sequence[str], texts: Sequence[str]) -> str:
    """Return what is wrong with the keys, if anything. `texts` are those of the keys whose value is text."""
    for key, value in given.items():
        if key not in keys:
            return f"the key `{key}` is unknown. The choices are: {', '.join(keys)}"
        if key in texts and not (isinstance(value, str) and value):
            return f"`{key}` must be text that isn't empty, and is {value!r}. Put it in quotes"
    try:
        re.compile(given.get("matches", ""))
    except (re.error, RecursionError, OverflowError) as error:
        return f"`matches` is no regular expression: {error}"
    return ""


def _mistake_in_part(entry: Mapping[str, Any], name: str, keys: Sequence[str]) -> str:
    if name not in entry:
        return ""
    part = entry[name]
    if not (isinstance(part, dict) and part):
        return f"`{name}` must be a mapping with some of: {', '.join(keys)}"
    if "messages" not in entry["request"]:
        return f"only a chat has `{name}`, so `request` needs `messages`"
    if mistake := _mistake_in_keys(part, keys, texts=("name", *_TEXT_KEYS)):
        return f"in `{name}`, {mistake}"
    if not isinstance(part.get("arguments", {}), dict):
        return "`arguments` must be a mapping. To search their text, give `tool_call` a `contains` or `matches`"
    return ""


def _mistake_in_status(entry: Mapping[str, Any]) -> str:
    status = str(entry.get("status", 200))
    if not re.fullmatch(r"200|[45][0-9][0-9]", status):
        return f"`status` must be 200, or an error from 400 to 599, and is {status}"
    if status in ("401", "403"):
        return f"`status` can't be {status}, since prompts carry the API key. The check `api_key` tests that refusal"
    answer_keys = [key for key in _ANSWER_KEYS if key in entry]
    if status != "200" and answer_keys:
        return f"a reply with status {status} has no `{answer_keys[0]}`"
    if int(status) >= 500 and entry.keys() & _TEXT_KEYS:
        return f"the text of an error with status {status} isn't read, since it may quote another client's request"
    return ""


def _mistake_in_request(request: Any) -> str:
    if not isinstance(request, dict) or len(request.keys() & {"prompt", "messages"}) != 1:
        return "`request` must be a mapping with either `prompt` or `messages`"
    messages = request.get("messages")
    tokens = request.get("max_tokens", 1)
    if "prompt" in request and not (request["prompt"] and isinstance(request["prompt"], (str, list))):
        return "`prompt` must be text, or a list of token ids"
    if "messages" in request and not (
        messages and isinstance(messages, list) and all(isinstance(turn, dict) and "role" in turn for turn in messages)
    ):
        return "`messages` must be a list of mappings, each with `role` and `content`"
    if not isinstance(tokens, int) or tokens < 1:
        return f"`max_tokens` must be a whole number from 1 up, and is {tokens!r}"
    if request.get("echo") or request.get("prompt_logprobs") is not None:
        return "`echo` and `prompt_logprobs` can't be used, since they kill vLLM 0.6.3 on a cache hit"
    return ""
