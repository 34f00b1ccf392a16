"""The one comparison of two replies, and how replies are read for it."""

import base64
import json
import struct
from dataclasses import replace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._gate import comparison, replies
from ansible_collections.bi100.fleet.plugins.module_utils._gate.answers import Token
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import Recorded
from ansible_collections.bi100.fleet.plugins.module_utils._gate.replies import Completion

TOP = {"a": -1.0, "b": -1.02, "c": -3.0}
A, B, C = (Token(token, logprob, TOP) for token, logprob in TOP.items())
NEAR_B = Token("b", -1.0, {"b": -1.0, "a": -1.02, "c": -3.01})
BYTE = Token("", -0.7, {"": -0.7, "a": -2.0})
FIELDS = frozenset({"id", "choices.message.content", "usage.total_tokens"})


def said(*steps, **more):
    text = more.pop("text", "".join(step.token for step in steps))
    given = {"finish": "length", "usage": (3, len(steps), 3 + len(steps)), "texts": (text,), "fields": FIELDS, **more}
    return Recorded("row", got=Completion(text, steps, **given))


def refused(status, *fields, **more):
    return Recorded("row", status=status, error=f"Words of {status}.", got=Completion(fields=frozenset(fields)), **more)


OLD = said(A, A)
CALL = said(text="", calls=(("f", '{"a": 7}'),), finish="tool_calls")


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        (OLD, OLD, []),
        (OLD, refused(400), ["status"]),
        (refused(400), OLD, []),
        (replace(OLD, unmet="it isn't refused"), refused(400, unmet=""), []),
        (refused(400), refused(500), ["status"]),
        (refused(404), refused(500), []),
        (refused(500), refused(400), []),
        (refused(400, "message", unmet=""), replace(refused(400, "message", "code"), error="Other words."), []),
        (refused(400, "message", unmet=""), refused(400, "error.message"), ["message"]),
        (refused(400, unmet=""), refused(422), ["status"]),
        (refused(400, unmet=""), OLD, ["status"]),
        (OLD, said(A, A, fields=FIELDS | {"new"}), []),
        (OLD, said(A, A, fields=FIELDS - {"choices.message.content"}), ["choices.message.content"]),
        (OLD, said(NEAR_B, C, fields=FIELDS - {"choices.message.content"}, finish="stop"), []),
        (OLD, said(NEAR_B, C, fields=FIELDS - {"id"}), ["id"]),
        (replace(OLD, noise=("row id",)), said(A, A, fields=FIELDS - {"id"}), []),
        (OLD, said(A, A, texts=("aa", "aa")), ["choices"]),
        (OLD, said(A, A, finish="stop"), ["ending"]),
        (replace(OLD, miscount=""), replace(OLD, miscount="it is one too many"), ["usage"]),
        (replace(OLD, miscount="it is one too many"), replace(OLD, miscount=""), []),
        (said(A, BYTE, A), said(A, BYTE, finish="stop"), []),
        (said(A, A, A), said(A, A, finish="stop"), ["ending"]),
        (said(BYTE, BYTE, text="\ufffd"), said(BYTE, BYTE, text="你"), []),
        (OLD, said(A, A, usage=(4, 2, 6)), ["prompt"]),
        (OLD, replace(said(A, A, usage=(4, 2, 6)), name="row.stream"), []),
        (said(A, finish="stop"), OLD, ["ending"]),
        (OLD, said(Token("z", -0.1, {"z": -0.1, "y": -9.0}), A), ["answer"]),
        (OLD, said(C, A), ["answer"]),
        (OLD, said(A, A, text="a a"), ["answer"]),
        (OLD, said(A, replace(A, token="\na"), text="aa"), ["answer"]),
        (replace(CALL, unmet=""), replace(CALL, unmet="", got=replace(CALL.got, finish="stop")), ["ending"]),
        (said(BYTE, BYTE, text="你"), said(BYTE, BYTE, text="\ufffd"), ["answer"]),
        (said(BYTE, BYTE, text="你"), said(BYTE, replace(BYTE, logprob=-0.72), text="好"), []),
        (said(A, A, text="<think>\naa"), said(A, A, text="aa", reasoning="aa"), []),
        (said(A, A, text="aa", reasoning="a"), said(A, A, text="a</think>a", reasoning="a"), ["answer"]),
        (replace(CALL, unmet=""), replace(said(text="{}"), unmet="the tool calls are missing"), ["effect"]),
        (replace(said(text="{}"), unmet="the tool calls are missing"), replace(CALL, unmet=""), []),
    ],
)
def test_only_a_loss_is_a_difference(old, new, kinds):
    stored = Recorded.load("row", json.loads(json.dumps(old.dump())))
    assert replace(stored, error=old.error) == old  # whose words aren't kept
    assert [difference.key for difference in comparison.differences(stored, new, 0.25)] == [f"row {k}" for k in kinds]


@pytest.mark.parametrize(
    ("whole", "stream", "agrees"),
    [
        (said(A, A, text="<think>\naa"), said(A, text="aa", reasoning="aa"), True),
        (said(A, A, text="<think>\naa"), said(A, A, text="aa"), True),
        (said(A, BYTE, text="a\ufffd"), said(A, BYTE, text="a"), True),
        (said(A, A, text=" aa"), said(A, A, text="aa"), False),
        (said(A, A, text=" aa", fields={"choices.message.role"}), said(A, A, text="aa"), True),
        (said(A, text="<think>"), said(A, text=""), True),
        (said(A, A, text="<think>\naa"), said(A, A, text="a", reasoning="a"), False),
        (said(A, A, text="a a"), said(A, A, text="aa"), False),
        (said(A, A), said(A, A, finish="stop"), False),
        (said(A, A), said(NEAR_B, C), None),
    ],
)
def test_a_stream_may_drop_only_the_marks_of_reasoning(whole, stream, agrees):
    departure = comparison.stream_departs(whole.got, stream.got, 0.25)
    assert (departure if departure is None else not departure) == agrees


def test_a_streams_pieces_are_joined_by_choice_and_by_call():
    deltas = [
        (0, {"role": "assistant", "reasoning": "Hm", "content": ""}),
        (1, {"content": "other"}),
        (0, {"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": '{"a"'}}]}),
        (0, {"tool_calls": [{"index": 0, "function": {"arguments": ": 7}"}}]}),
    ]
    events = [{"choices": [{"index": index, "delta": delta, "finish_reason": "stop"}]} for index, delta in deltas]
    got = replies.streamed([(0, f"data: {event}".encode()) for event in (*map(json.dumps, events), "[DONE]")])
    assert (got.reasoning, got.content, got.calls, got.texts) == ("Hm", "", (("f", '{"a": 7}'),), ("Hm", "other"))
    assert "choices.delta.tool_calls.function.name" in got.fields


def test_an_embedding_is_the_same_in_either_encoding():
    vector = [number / 128 for number in range(200)]
    encodings = (vector, base64.b64encode(struct.pack("<200f", *vector)).decode())
    bodies = [json.dumps({"data": [{"embedding": encoded}]}).encode() for encoded in encodings]
    one, two = (replies.read("/v1/embeddings", [(0, body)], False).numbers for body in bodies)
    assert (one, len(one[0])) == (two, 64)


def test_a_field_that_only_some_chunks_have_is_told_from_one_that_all_have():
    def fields(*choices):
        chunks = [json.dumps({"id": "1", "object": "chunk", "choices": [{"text": "a", **more}]}) for more in choices]
        return replies.streamed([(0, f"data: {chunk}".encode()) for chunk in (*chunks, "[DONE]")]).fields

    ending = {"finish_reason": "stop"}
    assert fields({"finish_reason": None}, ending) - fields({}, ending) == {"every_chunk.choices.finish_reason"}
    assert {"object.chunk", "every_chunk.id"} <= fields({}, ending)
