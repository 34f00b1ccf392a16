"""Moves the thought that opens a chat's answer, `<think>...</think>`, into `reasoning_content`."""

import json

from vllm.entrypoints.openai.protocol import ChatCompletionResponse, ErrorResponse

OPEN, CLOSE = "<think>", "</think>"


def split(text):
    """Return the thought and the answer."""
    if not text.startswith(OPEN):
        return None, text
    thought, _, answer = text[len(OPEN) :].partition(CLOSE)
    return thought, answer


async def split_stream(events):
    """Hold a choice's text back while it may be a thought, and pass the rest on."""
    held, answering = {}, set()
    async for event in events:
        if not event.startswith("data: {"):
            yield event
            continue
        chunk = json.loads(event[len("data: ") :])
        for choice in chunk.get("choices", ()):
            index, delta = choice["index"], choice["delta"]
            if index in answering:
                continue
            text = held[index] = held.get(index, "") + (delta.get("content") or "")
            thinking = OPEN.startswith(text) or (text.startswith(OPEN) and CLOSE not in text)
            if thinking and not choice.get("finish_reason"):
                delta["content"] = ""
            else:
                answering.add(index)
                delta["reasoning_content"], delta["content"] = split(text)
        yield f"data: {json.dumps(chunk)}\n\n"


def add_to(chat):
    create = chat.create_chat_completion

    async def create_chat_completion(*arguments):
        response = await create(*arguments)
        if isinstance(response, ErrorResponse):
            return response
        if not isinstance(response, ChatCompletionResponse):
            return split_stream(response)
        for choice in response.choices:
            if choice.message.content:
                choice.message.reasoning_content, choice.message.content = split(choice.message.content)
        return response

    chat.create_chat_completion = create_chat_completion
