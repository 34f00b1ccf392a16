"""The survey's table: requests that clients send, and mistakes that they make. Each request is called a row.

Rows are sent in this order, except that those which may kill a server go last.

A row is built so that its fields have a visible effect on any model, mostly with a bias that leaves the model no
choice. "$x", "$y" and "$z" are the tokens of those letters. A server refuses or ignores the fields of other engines,
and that is recorded like any other reply. A prompt for the completions route has under eight tokens, so it fills no
cache block.
"""

from __future__ import annotations

import itertools
import json
from typing import Any

from .replies import CHAT, COMPLETIONS
from .row import Need, Row, Shows

# The routes that a row is sent to.
_TEXT = (COMPLETIONS,)
_CHAT = (CHAT,)
_BOTH = (COMPLETIONS, CHAT)

# Parts of requests, and what their answers should show.
_REFUSED = Shows(refusal=True)
_AS_PLAIN = Shows(plain=True)
_ONLY_X = {"logit_bias": {"$x": 100}}
_SOME_XS = Shows(text=r"[ x]+")
_AN_X = Shows(text=" ?x")
_ONLY_END_OF_TEXT = {"logit_bias": {"$end": 100}, "ignore_eos": None}
_THREE_LETTERS = {"logit_bias": {"$x": 20, "$y": 20, "$z": 20}, "max_tokens": 6}
_SAMPLED = {"temperature": 2, "top_p": 1, "top_k": -1, "seed": 1, "max_tokens": 3}
_TO_ITS_END = {"ignore_eos": None, "max_tokens": 12, "logit_bias": "$terse"}
# With `additionalProperties: false`, lm-format-enforcer raises, and that ends the engine of vLLM 0.6.3.
_SCHEMA = {"type": "object", "properties": {"a": {"type": "integer", "enum": [7]}}, "required": ["a"]}
_IN_SCHEMA = Shows(text=r'\s*\{\s*"a"\s*:\s*7.*')
_YES = Shows(text=" ?yes", finish="stop")
_TOOLS = [{"type": "function", "function": {"name": "f", "description": "Count.", "parameters": _SCHEMA}}]
_TOOLS_OFFERED = {
    "tools": _TOOLS,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "ignore_eos": None,
    "max_tokens": 96,
}
_F_IS_FORCED = {"tools": _TOOLS, "tool_choice": {"type": "function", "function": {"name": "f"}}}
_CALLED = Shows(call=r'f\(\{"a":"?7"?\}\)')
_CALL = {"id": "call12345", "type": "function", "function": {"name": "f", "arguments": '{"a": 7}'}}
_TEXT_PARTS = [{"type": "text", "text": "A"}]
_ECHOED = {"prompt": "1, 2,", "echo": True}
_NAMED_USER = {"role": "user", "name": "ann", "content": ""}
_RED_SQUARE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAAA1BMVEX/AAAZ4gk3AAAAD0lEQVR42mNgGAWjgHwAAAJA"
    "AAHgTR1EAAAAAElFTkSuQmCC"
)
_TWO_TEXTS = ["A river.", "Seven racks hum."]


def _conversation(*texts: Any) -> dict[str, Any]:
    """Return the messages of a conversation that the user begins."""
    roles = itertools.cycle(["user", "assistant"])
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts)]}


def _image(url: str) -> dict[str, Any]:
    """Return the messages of a question about an image."""
    return _conversation([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Hue?"}])


def _structured_row(name: str, body: dict[str, Any], shows: Shows, routes: tuple[str, ...] = _CHAT) -> Row:
    """Return a row whose fields force a form on the answer. Setting up its grammar may kill a server."""
    return Row(name, {**_TO_ITS_END, **body}, shows, routes, thinks=False, may_kill=True)


def _mistake(name: str, body: dict[str, Any], routes: tuple[str, ...] = _TEXT, may_kill: bool = False) -> Row:
    """Return a row that a server should refuse."""
    return Row(name, body, _REFUSED, routes, may_kill=may_kill)


def _tool_call(name: str, written: str) -> Row:
    """Return a row in which the model is made to write this tool call, for the server to parse."""
    return Row(name, _TOOLS_OFFERED, _CALLED, _CHAT, streams=True, says=written, thinks=False, may_kill=True)


_ANSWERS = (
    Row("plain", {"max_tokens": 12}, streams=True, required="streaming", every_wave=True),
    Row(
        "stop",
        {"stop": ["§§", "$part"], "max_tokens": 12},
        Shows(cut=True),
        _TEXT,
        streams=True,
        required="stop_string",
        every_wave=True,
    ),
    Row("stop_kept", {**_ONLY_X, "stop": "x", "include_stop_str_in_output": True}, Shows(text=" ?x", finish="stop")),
    Row("stop", {**_ONLY_X, "stop": "x"}, Shows(text=" ?", finish="stop"), _CHAT, streams=True),
    Row("stop_token", {**_ONLY_X, "stop_token_ids": ["$x"], "ignore_eos": None}, Shows(text=" ?", finish="stop")),
    Row("end_of_text", _ONLY_END_OF_TEXT, Shows(only_if="", finish="stop"), streams=True, required="survey"),
    Row(
        "other_end_of_text",
        {**_ONLY_END_OF_TEXT, "logit_bias": {"$last_end": 100}},
        Shows(only_if="", finish="stop"),
        _TEXT,
    ),
    Row(
        "min_tokens",
        {**_ONLY_END_OF_TEXT, "logit_bias": {"$end": 100, "$x": 70}, "min_tokens": 2, "stop_token_ids": ["$end"]},
        Shows(text="( ?x){2}", finish="stop"),
        streams=True,
    ),
    Row(
        "special_tokens_hidden",
        {**_ONLY_END_OF_TEXT, "ignore_eos": True, "max_tokens": 2},
        Shows(text="", finish="length"),
    ),
    Row(
        "special_tokens_shown",
        {
            **_ONLY_END_OF_TEXT,
            "ignore_eos": True,
            "max_tokens": 2,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
        },
        Shows(text=r"\S+", finish="length"),
    ),
    Row("own_end", {**_conversation("Say OK."), "ignore_eos": None, "max_tokens": 12}, routes=_CHAT, thinks=False),
    Row("logit_bias", {**_ONLY_X, "max_tokens": 2}, Shows(text=r"[ x]+", finish="length")),
    Row("allowed_tokens", {"allowed_token_ids": ["$x"], "max_tokens": 2}, _SOME_XS),
    Row("bad_words", {"logit_bias": {"$x": 100, "$y": 70}, "bad_words": ["x"], "max_tokens": 1}, Shows(text=" ?y")),
    Row("max_completion_tokens", {**_ONLY_X, "max_completion_tokens": 1}, _AN_X, _CHAT),
    Row("top_k", {**_SAMPLED, "top_k": 1}, _AS_PLAIN),
    Row("top_p", {**_SAMPLED, "top_p": 0.00001}, _AS_PLAIN),
    Row("min_p", {**_SAMPLED, "min_p": 1}, _AS_PLAIN),
    Row(
        "defaults",
        {
            **_ONLY_X,
            **dict.fromkeys(["temperature", "repetition_penalty", "presence_penalty", "frequency_penalty"]),
            "ignore_eos": None,
            "max_tokens": 1,
            "user": "gate",
            "priority": 0,
        },
        _AN_X,
    ),
    Row("chinese", {"prompt": "你好", "max_tokens": 6}, routes=_TEXT),
    Row("chinese", {**_conversation("请重复你好🙂"), "max_tokens": 8}, routes=_CHAT, streams=True),
    Row("logprobs", {"logprobs": 3, "max_tokens": 2}, Shows(likeliest=3), _TEXT, streams=True, needs=(Need.LOGPROBS,)),
    Row(
        "logprobs",
        {"logprobs": True, "top_logprobs": 3, "max_tokens": 2},
        Shows(likeliest=3),
        _CHAT,
        streams=True,
        needs=(Need.LOGPROBS,),
    ),
    Row("chosen_logprobs", {**_ONLY_X, "logprobs": 0, "max_tokens": 1}, _AN_X, _TEXT),
    Row("chosen_logprobs", {**_ONLY_X, "logprobs": True, "max_tokens": 1}, _AN_X, _CHAT),
    Row("logprobs_of_tokens", {"logprob_token_ids": ["$x"], "max_tokens": 1}, needs=(Need.LOGPROBS,)),
    Row(
        "running_usage",
        {
            **_ONLY_X,
            "max_tokens": 2,
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        },
        _SOME_XS,
        _TEXT,
    ),
    Row("gradual_stream", {**_ONLY_X, "stream": True, "max_tokens": 12}, Shows(gradual=True), tries=3),
    Row("stream_interval", {**_ONLY_X, "stream": True, "stream_interval": 3}, Shows(text="( ?x){4}")),
    # "e" and "a" end the answer soon if the server ignores the bias, since nothing else limits its length.
    Row(
        "no_max_tokens",
        {**_ONLY_X, "max_tokens": None, "ignore_eos": None, "stop": ["x" * 18, " x" * 18, "e", "a"]},
        Shows(finish="stop"),
        _CHAT,
    ),
    Row("no_stops", {**_ONLY_X, "stop": [], "stop_token_ids": [], "max_tokens": 1}, _AN_X),
    Row("stop_pattern", {**_ONLY_X, "stop_regex": "[x]", "no_stop_trim": True}, Shows(text=" ?x", finish="stop")),
    Row("truncated_end", {"truncate_prompt_tokens": 2, "truncation_side": "right", "max_tokens": 1}),
    Row("cache_salt", {"cache_salt": "gate", "max_tokens": 1}, _AS_PLAIN),
    Row("token_prompt", {"prompt": ["$x", "$y"], "max_tokens": 1}, routes=_TEXT),
    Row("truncated_prompt", {"truncate_prompt_tokens": 2, "max_tokens": 1}, Shows(prompt_tokens=2), _CHAT),
    Row("truncated_prompt", {"prompt": "1, 2,", "truncate_prompt_tokens": 2}, Shows(prompt_tokens=2), _TEXT),
    Row("no_special_tokens", {"add_special_tokens": False, "max_tokens": 1}, routes=_TEXT),
    Row("suffix", {"suffix": ".", "max_tokens": 1}, routes=_TEXT),
    Row("token_ids", {"return_token_ids": True, "return_tokens_as_token_ids": True, "max_tokens": 1}),
)

_CONVERSATIONS = (
    Row("conversation", {**_conversation("Hi", "Yes?", "Bye"), "max_tokens": 2}, routes=_CHAT, required="chat"),
    Row(
        "instructed", {"messages": [{"role": "developer", "content": "A"}, _NAMED_USER], "max_tokens": 1}, routes=_CHAT
    ),
    Row("text_parts", {**_conversation([{"type": "text", "text": "A"}, {"type": "text", "text": "B"}])}, routes=_CHAT),
    Row(
        "continued",
        {
            **_conversation("Hi", "Once"),
            "continue_final_message": True,
            "add_generation_prompt": False,
            "max_tokens": 2,
        },
        routes=_CHAT,
    ),
    Row("thinking_on", {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}}, routes=_CHAT),
    Row("thinking_off", routes=_CHAT, streams=True, thinks=False),
    Row("reasoning_hidden", {"include_reasoning": False}, routes=_CHAT, streams=True),
    Row("reasoning_budget", {"thinking_token_budget": 1}, routes=_CHAT),
    Row("reasoning_unparsed", {"separate_reasoning": False, "stream_reasoning": False}, routes=_CHAT, streams=True),
    Row("reasoning_effort", {"reasoning_effort": "low", "max_tokens": 2}, routes=_CHAT),
    Row(
        "own_template",
        {
            "chat_template": "{{ word }}{{ documents[0].text }}{{ add_generation_prompt }}",
            "chat_template_kwargs": {"word": "On"},
            "documents": [{"text": "ce"}],
            "add_special_tokens": True,
            "max_tokens": 1,
        },
        routes=_CHAT,
    ),
    Row("tools_unused", {**_ONLY_X, "tools": _TOOLS, "max_tokens": 2}, _SOME_XS, _CHAT, streams=True),
    Row("tools_forbidden", {"tools": _TOOLS, "tool_choice": "none", "max_tokens": 1}, routes=_CHAT),
    Row(
        "tool_result",
        {
            "messages": [
                {"role": "user", "content": "Hi"},
                {"role": "assistant", "content": None, "tool_calls": [_CALL]},
                {"role": "tool", "content": "8", "tool_call_id": _CALL["id"]},
            ],
            "max_tokens": 1,
        },
        routes=_CHAT,
    ),
    Row(
        "parts_in_every_role",
        {
            "messages": [
                {"role": "system", "content": _TEXT_PARTS},
                {"role": "user", "content": _TEXT_PARTS},
                {"role": "assistant", "content": _TEXT_PARTS, "tool_calls": [_CALL]},
                {"role": "tool", "content": _TEXT_PARTS, "tool_call_id": _CALL["id"]},
            ],
            "max_tokens": 1,
        },
        routes=_CHAT,
    ),
    Row(
        "responses",
        {"input": "Hi", "instructions": "A", "max_output_tokens": 16, "temperature": 0, "store": False},
        routes=("/v1/responses",),
        streams=True,
    ),
    Row(
        "messages",
        {**_conversation("Hi"), "system": "A", "max_tokens": 4, "temperature": 0},
        routes=("/v1/messages",),
        streams=True,
    ),
    Row("count_tokens", {**_conversation("Hi"), "system": "A"}, routes=("/v1/messages/count_tokens",)),
    Row(
        "generate",
        {"text": "Once", "sampling_params": {"temperature": 0, "max_new_tokens": 2, "ignore_eos": True}},
        routes=("/generate",),
    ),
    Row(
        "ollama",
        {**_conversation("Hi"), "stream": False, "options": {"num_predict": 2, "temperature": 0}},
        routes=("/api/chat",),
    ),
    Row("tokenize", {"prompt": "Hi 你", "add_special_tokens": False}, routes=("/tokenize",)),
    Row("tokenize_chat", {**_conversation("Hi"), "add_generation_prompt": False}, routes=("/tokenize",)),
    Row(
        "tokenize_continued",
        {**_conversation("Hi", "Once"), "add_generation_prompt": False, "continue_final_message": True},
        routes=("/tokenize",),
    ),
    Row("tokenize_tools", {**_conversation("Hi"), "tools": _TOOLS, "return_token_strs": True}, routes=("/tokenize",)),
    Row("detokenize", {"tokens": ["$x", "$byte1", "$byte2", "$byte3"]}, routes=("/detokenize",)),
)

# For each field that no other row gets wrong, a value that is just outside its type or its range.
_WRONG_VALUES = {
    "top_k": 0.01,
    "n": 0,
    "seed": 0.5,
    "min_p": 2,
    "max_tokens": 0,
    "min_tokens": 9,
    "logprobs": -2,
    "stop": [""],
    "presence_penalty": 3,
    "frequency_penalty": -3,
    "repetition_penalty": 0,
    "logit_bias": {"x": 1},
    "stop_token_ids": ["x"],
    "allowed_token_ids": [],
    "stream_options": {"include_usage": True},
}
_MISTAKES = (
    _mistake("unknown_model", {"model": "no such model"}, _BOTH),
    _mistake("wrong_type", {"max_tokens": "many"}, _BOTH),
    _mistake("no_prompt", {"prompt": None}),
    _mistake("no_messages", {"messages": None}, _CHAT),
    _mistake("unknown_tool", {"tools": _TOOLS, "tool_choice": {"type": "function", "function": {"name": "g"}}}, _CHAT),
    # Newly refusing a mistake normally counts as an improvement. These two are ordinary rows instead, because clients
    # come to rely on a server that accepts them.
    Row("any_model_name", {"model": "no such model", "max_tokens": 1}, routes=_CHAT),
    Row("idle_stream_options", {"stream_options": {"include_usage": True}, "max_tokens": 1}, routes=_CHAT),
    Row("broken_json", shows=_REFUSED, routes=_CHAT, raw='{"messages": ['),
    _mistake("negative_temperature", {"temperature": -1}, may_kill=True),
    _mistake("top_p_out_of_range", {"temperature": 1, "top_p": 2}, may_kill=True),
    _mistake("negative_max_tokens", {"max_tokens": -1, **_ONLY_X, "stop": "x"}, _CHAT, may_kill=True),
    _mistake("too_many_tokens", {"max_tokens": 10**8, **_ONLY_X, "stop": "x"}, _BOTH, may_kill=True),
    *(_mistake(f"wrong_{name}", {**_SAMPLED, name: value}, may_kill=True) for name, value in _WRONG_VALUES.items()),
    _mistake("empty_messages", {"messages": []}, _CHAT, may_kill=True),
    _mistake("prompt_too_long", {"prompt": "$too_long", "max_tokens": 1}, may_kill=True),
    _mistake("empty_prompt", {"prompt": "", "add_special_tokens": False}, may_kill=True),
    _mistake("broken_image", _image("data:image/png;base64,AAAA"), _CHAT, may_kill=True),
)

# The fields that force a model to write "$says", by the name of the row that tests whether they work.
DICTATION: dict[str, dict[str, Any]] = {
    "chat.guided_choice": {"guided_choice": ["$says"]},
    "chat.structured_choice": {"structured_outputs": {"choice": ["$says"]}},
    "chat.regex": {"regex": "$says_pattern"},
}

_STRUCTURED = (
    _structured_row("guided_choice", {"guided_choice": ["yes"]}, _YES, _BOTH),
    _structured_row("guided_regex", {"guided_regex": "ye[s]"}, _YES, _BOTH),
    _structured_row("guided_json", {"guided_json": _SCHEMA, "guided_whitespace_pattern": ""}, _IN_SCHEMA, _BOTH),
    _structured_row("structured_choice", {"structured_outputs": {"choice": ["yes"]}}, _YES, _BOTH),
    _structured_row("ebnf", {"ebnf": 'root ::= "yes"'}, _YES, _BOTH),
    _structured_row("sglang_schema", {"json_schema": json.dumps(_SCHEMA)}, _IN_SCHEMA, _TEXT),
    _structured_row("regex", {"regex": "ye[s]"}, _YES, _BOTH),
    _structured_row(
        "json_object", {**_ONLY_X, "response_format": {"type": "json_object"}, "max_tokens": 1}, Shows(text="[^x]*")
    ),
    _structured_row(
        "json_schema",
        {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": _SCHEMA}}},
        _IN_SCHEMA,
        (COMPLETIONS, CHAT),
    ),
    Row(
        "named_tool",
        {**_TO_ITS_END, **_F_IS_FORCED, "max_tokens": 40},
        Shows(call=r'f\(\{"a":7.*'),
        _CHAT,
        streams=True,
        thinks=False,
        may_kill=True,
    ),
    _structured_row(
        "required_tool", {"tools": _TOOLS, "tool_choice": "required", "max_tokens": 40}, Shows(call=r"f\(.*")
    ),
    Row(
        "named_tool_cut_short",
        {**_TO_ITS_END, **_F_IS_FORCED, "max_tokens": 3},
        Shows(finish="length"),
        _CHAT,
        streams=True,
        thinks=False,
        may_kill=True,
    ),
    _tool_call("tool_call_json", '{"name": "f", "parameters": {"a": 7}}'),
    _tool_call("tool_call_tagged", '<tool_call>\n{"name": "f", "arguments": {"a": 7}}\n</tool_call>'),
    _tool_call("tool_call_xml", "<tool_call>\n<function=f>\n<parameter=a>\n7\n</parameter>\n</function>\n</tool_call>"),
    _tool_call("tool_call_python", "[f(a=7)]"),
)

_RISKS = (
    Row("presence_penalty", {**_THREE_LETTERS, "presence_penalty": 2}, required="sampling", may_kill=True),
    Row("frequency_penalty", {**_THREE_LETTERS, "frequency_penalty": 2}, required="sampling", may_kill=True),
    Row(
        "repetition_penalty",
        {"logit_bias": {"$x": 100, "$z": 75}, "repetition_penalty": 2, "max_tokens": 2},
        Shows(text=" ?x ?z"),
        may_kill=True,
    ),
    # The penalty halves a byte's score once it has been chosen, so the three bytes come in order.
    Row(
        "character_of_several_tokens",
        {"logit_bias": {"$byte3": 60, "$byte2": 80, "$byte1": 100}, "repetition_penalty": 2, "max_tokens": 3},
        Shows(text="龘.*"),
        streams=True,
        may_kill=True,
    ),
    Row("tiny_temperature", {**_SAMPLED, "temperature": 1e-7}, _AS_PLAIN, _TEXT, may_kill=True),
    Row(
        "echo", {"echo": True, **_ONLY_X, "max_tokens": 1}, Shows(text=".*Once ?x"), _TEXT, streams=True, may_kill=True
    ),
    Row("prompt_logprobs", {**_ECHOED, "prompt_logprobs": 0, "max_tokens": 1}, routes=_TEXT, may_kill=True),
    Row("echo_alone", {**_ECHOED, "max_tokens": 0}, routes=_TEXT, may_kill=True),
    *_STRUCTURED,
    Row("image", {**_image(_RED_SQUARE), "max_tokens": 2}, routes=_CHAT, may_kill=True),
)

# These put several sequences into one batch, so they follow the requests that are sent at once.
BATCHES = (
    Row(
        "several_prompts", {"prompt": ["Once", "def"]}, Shows(choices=2, plain=True), _TEXT, streams=True, may_kill=True
    ),
    Row("n", {**_SAMPLED, "n": 2, "max_tokens": 4}, Shows(choices=2), streams=True, may_kill=True, needs=(Need.FORKS,)),
    Row("best_of", {**_SAMPLED, "best_of": 2}, Shows(choices=1), may_kill=True, needs=(Need.FORKS,)),
    Row(
        "beam_search",
        {"use_beam_search": True, "n": 2, "length_penalty": 2, "max_tokens": 2},
        Shows(choices=2),
        _TEXT,
        may_kill=True,
        needs=(Need.FORKS, Need.LOGPROBS),
    ),
    Row(
        "several_chats",
        {
            "messages": [_conversation("Hi")["messages"], _conversation("Bye")["messages"]],
            "max_tokens": 2,
            "temperature": 0,
        },
        routes=("/v1/chat/completions/batch",),
        may_kill=True,
    ),
    # vLLM 0.6.3 with the engine in the server's process notices a hang-up only by chance.
    Row("hang_up", {"max_tokens": "$many", "stream": True}, Shows(abort=True), _TEXT, tries=6, may_kill=True),
)

GENERATING = (*_ANSWERS, *_CONVERSATIONS, *_MISTAKES, *_RISKS)


def _pooling_row(
    name: str, route: str, body: dict[str, Any], shows: Shows | None = None, required: bool = False
) -> Row:
    """Return a row for a server that doesn't generate text. A `required` one must be right on any such server."""
    check = "embeddings" if required else ""
    return Row(name, body, shows, (route,), required=check, every_wave=True)


_EMBEDDINGS = "/v1/embeddings"
EMBEDDING = _pooling_row("embedding", _EMBEDDINGS, {"input": _TWO_TEXTS[0]}, required=True)
POOLING = (
    EMBEDDING,
    _pooling_row(
        "embeddings", _EMBEDDINGS, {"input": _TWO_TEXTS, "user": "gate"}, Shows(choices=2, plain=True), required=True
    ),
    _pooling_row(
        "embedding_base64", _EMBEDDINGS, {"input": _TWO_TEXTS[0], "encoding_format": "base64"}, _AS_PLAIN, required=True
    ),
    _pooling_row("embedding_chinese", _EMBEDDINGS, {"input": "你好🙂", "add_special_tokens": False}),
    _pooling_row("embedding_long", _EMBEDDINGS, {"input": " ".join(_TWO_TEXTS * 4), "priority": 0}),
    _pooling_row("embedding_tokens", _EMBEDDINGS, {"input": ["$x", "$y"]}),
    _pooling_row("embedding_chat", _EMBEDDINGS, _conversation("Hi")),
    _pooling_row("embedding_dimensions", _EMBEDDINGS, {"input": _TWO_TEXTS[0], "dimensions": 32}),
    _pooling_row(
        "embedding_truncated",
        _EMBEDDINGS,
        {"input": _TWO_TEXTS[1], "truncate_prompt_tokens": 2},
        Shows(prompt_tokens=2),
    ),
    _pooling_row("embedding_no_input", _EMBEDDINGS, {"user": "gate"}, _REFUSED),
    _pooling_row("embedding_unknown_model", _EMBEDDINGS, {"input": "Hi", "model": "no such model"}, _REFUSED),
    _pooling_row("rerank", "/v1/rerank", {"query": "Water?", "documents": _TWO_TEXTS}, required=True),
    _pooling_row(
        "rerank_top",
        "/v1/rerank",
        {"query": "Water?", "documents": _TWO_TEXTS, "top_n": 1, "return_documents": False},
        Shows(choices=1),
    ),
    _pooling_row("score", "/v1/score", {"text_1": "Water?", "text_2": _TWO_TEXTS}, required=True),
    _pooling_row("classify", "/classify", {"input": _TWO_TEXTS}, required=True),
    _pooling_row("classify_v1", "/v1/classify", {"input": _TWO_TEXTS}, required=True),
    _pooling_row("pooling", "/pooling", {"input": "Hi"}, required=True),
)

# By the name that follows `survival.` in bi100_accept: the requests that it leaves out.
KINDS_THAT_MAY_KILL = {
    "structured_output": {row.name_on(route) for row in _STRUCTURED for route in row.routes},
    "image": {"chat.image"},
    "together": {"together", *(row.name_on(route) for row in BATCHES for route in row.routes)},
}
ALL = (*GENERATING, *BATCHES, *POOLING)
