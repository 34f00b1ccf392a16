"""Read the operator's own requests from the file `bi100_workload`. An error names the line, and never quotes it."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import Refusal
from ...module_utils._measuring.samples import short_hash
from ...module_utils._measuring.work import COLD, WARM, TimedRequest

MAX_BYTES = 64 << 20
MAX_DEPTH = 64
MAX_REQUESTS = 2000  # later ones are checked, and not sent
MAX_TOKENS = 256  # the most to decode for a request, whose own max_tokens is often far above any real answer
GROUP = "the workload's requests"
_USUAL_TOKENS = 128
_CHARACTERS_A_TOKEN = 4
_BLOCK = 32  # characters. Prompts are matched with earlier ones in blocks of this size
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")  # files that were concatenated may have a byte order mark inside
_ROUTES = ("/v1/chat/completions", "/v1/completions", "/chat/completions", "/completions")
# These would change how much is decoded, or how it is reported. `echo` and `prompt_logprobs` can kill vLLM 0.6.3.
_SET_BY_US = frozenset(
    (
        *("max_tokens", "max_completion_tokens", "min_tokens", "stop", "stop_token_ids", "n", "best_of"),
        *("use_beam_search", "stream", "stream_options", "logprobs", "top_logprobs", "prompt_logprobs", "echo"),
    )
)
# OpenAI's own bookkeeping, which changes no answer, and for which older vLLM refuses a request.
_BOOKKEEPING = frozenset(("store", "metadata", "service_tier", "safety_identifier", "prompt_cache_key"))
_INLINE_FILE = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]+")
_INLINE_FILE_TOKENS = 1000  # a guess, since an image's tokens don't follow from its bytes
_SPEAKERS = {
    "system": "system",
    **dict.fromkeys(("human", "user", "observation", "tool"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "bard", "bing", "model", "function_call"), "assistant"),
}


class _Mistake(Exception):
    """What is wrong with one record."""


@dataclass(frozen=True)
class Workload:
    """The requests of a workload's file."""

    requests: list[TimedRequest]
    beyond_the_limit: int = 0  # how many more it has, past MAX_REQUESTS or MAX_BYTES


def read(path: Path) -> Workload:
    """Return the file's requests in order. One is warm if earlier ones have put half of its prompt into the cache."""
    requests: list[TimedRequest] = []
    seen: set[int] = set()
    beyond = 0
    bytes_left = MAX_BYTES
    for name, body in _bodies(path):
        if len(requests) == MAX_REQUESTS or bytes_left <= 0:
            beyond += 1
            continue
        text = _prompt_text(body)
        bytes_left -= len(json.dumps(body, ensure_ascii=False))
        blocks = _blocks(text)
        cached_characters = len(seen.intersection(blocks)) * _BLOCK
        kind = WARM if cached_characters >= len(text) / 2 else COLD
        seen.update(blocks)
        tokens = min(body.get("max_completion_tokens") or body.get("max_tokens") or _USUAL_TOKENS, MAX_TOKENS)
        sent = {field: value for field, value in body.items() if field not in _SET_BY_US | _BOOKKEEPING}
        requests.append(TimedRequest(name, GROUP, kind, len(text) // _CHARACTERS_A_TOKEN + 1, tokens, sent))
    if not requests:
        raise Refusal(f"{path}:1: the file holds no request.")
    return Workload(requests, beyond)


def _prompt_text(body: dict[str, Any]) -> str:
    """Return a text that stands for the prompt, to estimate its length and match its prefix with earlier ones.

    Tools come before messages, as a server reads them. A token id becomes as many characters as an average token has.
    """
    if "messages" in body:
        parts = [body["tools"]] if body.get("tools") else []
        text = "".join(json.dumps(part, ensure_ascii=False, sort_keys=True) for part in (*parts, *body["messages"]))
        return _INLINE_FILE.sub(_file_stand_in, text)
    if isinstance(body["prompt"], str):
        return body["prompt"]
    return "".join(chr(token % 0x110000) * _CHARACTERS_A_TOKEN for token in body["prompt"])


def _file_stand_in(encoded: re.Match[str]) -> str:
    """Return a stand-in for a base64 file: its hash, padded to about as many tokens as an image takes."""
    return short_hash(encoded[0]).ljust(min(len(encoded[0]), _INLINE_FILE_TOKENS * _CHARACTERS_A_TOKEN))


def _blocks(text: str) -> list[int]:
    """Return a hash for each block of the text, which depends on all before it, as in a prefix cache."""
    pieces = (text[start : start + _BLOCK] for start in range(0, len(text) - _BLOCK + 1, _BLOCK))
    return list(itertools.accumulate(pieces, lambda before, piece: hash((before, piece)), initial=0))[1:]


def _bodies(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each request's name and body."""
    earlier_line = 0
    on_this_line = 0
    for line, record in _records(path, _text(path)):
        on_this_line = on_this_line + 1 if line == earlier_line else 1
        earlier_line = line
        item = f", item {on_this_line}" if on_this_line > 1 else ""
        try:
            _check_depth(record, MAX_DEPTH)
            for part, body in _requests_of_record(record):
                yield f"line {line}{item}{part}", body
        except _Mistake as mistake:
            raise Refusal(f"{path}:{line}{item}: {mistake}") from None


def _text(path: Path) -> str:
    """Return the file's text, in whichever encoding JSON allows."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Refusal(f"bi100_workload: can't read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise Refusal(f"{path}:1: the file is larger than {MAX_BYTES >> 20} MiB. Give a part of it.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{path}:{line}: this isn't UTF-8 text. Save the file as UTF-8, and not compressed.") from None


def _records(path: Path, text: str) -> Iterator[tuple[int, object]]:
    """Yield each record with its first line, whether they follow each other or stand in a list."""
    decoder = json.JSONDecoder()
    position = 0
    line = 1
    in_a_list = False
    while (start := _BETWEEN_RECORDS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        if text[start] == ("]" if in_a_list else "["):
            position = start + 1
            in_a_list = not in_a_list
            continue
        try:
            record, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise Refusal(f"{path}:{line}: the record that begins here is not valid JSON: {where}.") from None
        except RecursionError:
            raise Refusal(f"{path}:{line}: nested more than {MAX_DEPTH} deep.") from None
        except ValueError:
            raise Refusal(f"{path}:{line}: a number has too many digits.") from None
        yield line, record
        line += text.count("\n", start, position)
    if in_a_list:
        raise Refusal(f"{path}:{line}: the list isn't closed, so the file may have been cut off.")


def _check_depth(value: object, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise _Mistake(f"nested more than {MAX_DEPTH} deep.")
        parts = value.values() if isinstance(value, dict) else value
        for part in parts:
            _check_depth(part, room - 1)


def _requests_of_record(record: object) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the record's requests, each with a suffix for its name, such as ", turn 2"."""
    if not isinstance(record, dict):
        raise _Mistake('expected an object, such as {"messages": [...]} or {"prompt": "..."}.')
    if "conversations" in record:
        yield from _requests_of_conversation(record)
    elif "body" in record:
        if record.get("url", _ROUTES[0]) not in _ROUTES:
            raise _Mistake("only requests to /v1/chat/completions and /v1/completions can be measured.")
        if not isinstance(record["body"], dict):
            raise _Mistake("`body` must be an object.")
        yield from _requests_of_body(record["body"])
    else:
        yield from _requests_of_body(record)


def _requests_of_body(body: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Check an OpenAI request body, and yield a request for each of its prompts."""
    body = {field: value for field, value in body.items() if value is not None}
    for field, kind in (("extra_body", dict), ("response_format", dict), ("model", str)):
        if field in body and not isinstance(body[field], kind):
            raise _Mistake(f"`{field}` must be {'text' if kind is str else 'an object'}.")
    body.update(body.pop("extra_body", {}))  # as OpenAI's client sends it
    for field in ("max_tokens", "max_completion_tokens"):
        if field in body:
            body[field] = _count(field, body[field])
    if ("messages" in body) == ("prompt" in body):
        raise _Mistake("a request has either `messages` or `prompt`, in small letters, and ShareGPT `conversations`.")
    if "messages" in body:
        messages = body["messages"]
        if not _is_list_of(messages, dict) or not all(isinstance(message.get("role"), str) for message in messages):
            raise _Mistake("`messages` must be a list of objects, each with a `role`.")
        if any(message.get("content") is None and message["role"] != "assistant" for message in messages):
            raise _Mistake("a message has no `content`, which only the assistant's may lack.")
        yield "", body
        return
    several = _is_list_of(body["prompt"], str) or _is_list_of(body["prompt"], list)
    for number, prompt in enumerate(body["prompt"] if several else [body["prompt"]], 1):
        if not prompt or not (isinstance(prompt, str) or _is_list_of(prompt, int)):
            raise _Mistake("`prompt` must be a text or a list of token ids, and not empty.")
        yield f", prompt {number}" if several else "", {**body, "prompt": prompt}


def _count(field: str, value: object) -> int:
    """Return a count of tokens, also where a spreadsheet has made it a text or a decimal."""
    whole = re.fullmatch(r"([1-9]\d{0,8})(\.0*)?", str(value).strip())
    if not whole:
        raise _Mistake(f"`{field}` must be a whole number from 1 up.")
    return int(whole[1])


def _is_list_of(value: object, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _requests_of_conversation(record: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a request for each of the user's turns, with a `max_tokens` of about the recorded answer's length."""
    if not isinstance(record["conversations"], list):
        raise _Mistake("`conversations` must be a list.")
    messages = [_message(turn) for turn in record["conversations"]]
    history = [{"role": "system", "content": record["system"]}] if record.get("system") else []
    asked = 0
    for message, following in itertools.zip_longest(messages, messages[1:]):
        if message["role"] == "assistant" and not asked:
            continue  # published ShareGPT files split long conversations, so one may begin with an answer
        history.append(message)
        if message["role"] == "user":
            asked += 1
            answer = following["content"] if following and following["role"] == "assistant" else ""
            yield f", turn {asked}", {"messages": history[:], "max_tokens": len(answer) // _CHARACTERS_A_TOKEN}


def _message(turn: object) -> dict[str, str]:
    """Return a turn of ShareGPT as a message of OpenAI's."""
    fields = turn if isinstance(turn, dict) else {}
    speaker = fields.get("from", fields.get("role"))
    text = fields.get("value", fields.get("content"))
    if not (isinstance(speaker, str) and isinstance(text, str)):
        raise _Mistake("each turn of `conversations` needs the texts `from` and `value`.")
    if speaker.strip().lower() not in _SPEAKERS:
        raise _Mistake(f"a turn's `from` is none of: {', '.join(_SPEAKERS)}.")
    return {"role": _SPEAKERS[speaker.strip().lower()], "content": text}
