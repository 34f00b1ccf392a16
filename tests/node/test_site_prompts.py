"""What a gate prompt can demand, of replies as servers send them."""

import json

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._gate import replies, site

CHAT = {"messages": [{"role": "user", "content": "Hi"}]}


def chat(finish="stop", **message):
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return 200, "", replies.whole(json.dumps({"choices": [choice]}).encode())


def calling(*calls):
    made = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return chat("tool_calls", content=None, tool_calls=made)


THOUGHT = chat(reasoning_content="12 * 12 is 144", content="A gross")
WEATHER = calling(("time", "{}"), ("weather", '{"city": "Paris", "days": 1}'))
REFUSED = 400, "/v1/chat/completions answered with status 400: too long.", replies.Completion()


@pytest.mark.parametrize(
    ("demand", "reply", "unmet"),
    [
        ({"contains": "gross", "reasoning": {"matches": "14[0-9]"}, "finish_reason": "stop"}, THOUGHT, ""),
        ({"contains": "144"}, THOUGHT, "Only the reasoning has it"),
        ({"reasoning": {"contains": "gross"}}, THOUGHT, "the reasoning lacks"),
        ({"reasoning": {"matches": "^$"}}, chat(content="No thought"), ""),
        ({"finish_reason": "stop"}, chat("length", content="A"), "is `length`"),
        ({"tool_call": {"name": "weather", "arguments": {"city": "Paris"}}}, WEATHER, ""),
        ({"tool_call": {"matches": "Par.s"}, "finish_reason": "tool_calls"}, WEATHER, ""),
        ({"tool_call": {"name": "weather", "arguments": {"city": "Rome"}}}, WEATHER, "`city` of weather is not"),
        ({"tool_call": {"arguments": {"days": True}}}, WEATHER, "`days`"),
        ({"tool_call": {"name": "time", "contains": "Paris"}}, WEATHER, "the call of time lacks"),
        ({"tool_call": {"name": "search"}}, WEATHER, "not search"),
        ({"tool_call": {"name": "weather"}}, calling(("weather", '{"city": "Pa')), "no JSON object"),
        ({"tool_call": {"name": "weather"}}, chat(content='{"name": "weather"}'), "no tool is called"),
        ({"contains": "Paris"}, WEATHER, "`tool_call` can demand"),
        ({"status": "400", "contains": "too long"}, REFUSED, ""),
        ({"status": 400, "contains": "too short"}, REFUSED, "the error lacks"),
        ({"status": 400}, THOUGHT, "is 200, and not 400"),
        ({"matches": ".*"}, REFUSED, "is 400, and not 200"),
        ({"status": 200}, (200, "The stream broke off.", replies.Completion()), "broke off"),
    ],
)
def test_each_demand_looks_at_its_own_part_of_the_reply(demand, reply, unmet):
    (prompt,) = site.read([{"request": CHAT, **demand}])
    said = prompt.unmet(*reply)
    assert (unmet in said, bool(said)) == (True, bool(unmet)), said


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"reasoning": "144"}, "must be a mapping with some of: contains"),
        ({"reasoning": {"matches": "("}}, "in `reasoning`, `matches` is no regular"),
        ({"tool_call": {}}, "must be a mapping"),
        ({"tool_call": {"args": {}}}, "`args` is unknown"),
        ({"tool_call": {"arguments": '{"a": 1}'}}, "`arguments` must be a mapping"),
        ({"tool_call": {"name": "a"}, "request": {"prompt": "a"}}, "only a chat"),
        ({"finish_reason": None}, "must be text"),
        ({"status": True}, "must be 200"),
        ({"status": 401}, "`api_key`"),
        ({"status": 400, "finish_reason": "stop"}, "has no `finish_reason`"),
    ],
)
def test_a_demand_that_cannot_be_met_or_read_is_refused(entry, message):
    with pytest.raises(Refusal, match=f"entry 1: .*{message}"):
        site.read([{"request": CHAT, **entry}])
