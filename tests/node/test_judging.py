"""Each check of the gate, on records."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure, Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._gate import answers, judging, replies, safety, site, texts
from ansible_collections.bi100.fleet.plugins.module_utils._gate.answers import Token
from ansible_collections.bi100.fleet.plugins.module_utils._gate.evidence import Evidence, Prefill
from ansible_collections.bi100.fleet.plugins.module_utils._gate.judging import When
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import (
    Baseline,
    GateSettings,
    Observed,
    Recorded,
    Reply,
    SmokeRecord,
)
from ansible_collections.bi100.fleet.plugins.module_utils._gate.replies import Completion
from ansible_collections.bi100.fleet.plugins.module_utils._gate.weights import Weights

SETTINGS = GateSettings("triton", 300, 300, 0.25, 2, 2, 32768, False, [])
# These have their tables in test_server_facts.py.
OF_THE_SERVER = {
    *("model_names", "context_length", "routes", "metrics", "kv_capacity"),
    *("cache_saving", "throughput", "same_answers"),
}


def step(**top):
    token = max(top, key=top.get)
    return Token(token, top[token], top)


def said(*steps, **more):
    fields = {"finish": "length", "usage": (2, len(steps), 2 + len(steps)), **more}
    return Completion(fields.pop("text", "".join(each.token for each in steps)), steps, **fields)


def void(text):
    return said(*map(Token, text))


RIGHT = said(step(a=-1.0, b=-1.02, z=-9.0), step(c=-5.0, z=-9.0), step(d=-9.0, z=-19.0))
TIED = said(step(b=-1.0, a=-1.02, z=-9.0), step(x=-0.1, z=-9.0), step(y=-0.1, z=-9.0))
WRONG = said(step(z=-0.1, y=-9.0), step(z=-0.1, y=-9.0), step(z=-0.1, y=-9.0))
FIRST = said(RIGHT.tokens[0])


def reply(topic, got=RIGHT, request=(), about="p", **more):
    return Reply(topic, about, {"prompt": [1, 2], "max_tokens": got.usage[1], **dict(request)}, got, **more)


def sampled(*gots):
    return [reply("sampling", got, against=RIGHT) for got in gots]


def chats(*sizes):
    return [Reply("chat", "p", {"max_tokens": 3}, replace(RIGHT, usage=(size, 3, size + 3))) for size in sizes]


def cached(got=FIRST, **fresh):
    return [reply("cached", FIRST, **{"seconds": 10, **fresh}), reply("cached", got, against=FIRST)]


REPLIES = {
    "completions": [reply("completions", replace(RIGHT, token_s=0.05), fixed=True)],
    "chat": chats(30, 33),
    "sampling": sampled(TIED, RIGHT, RIGHT),
    "cached": cached(),
    "site_prompts": [reply("site_prompts")],
    **{topic: [reply(topic, against=RIGHT)] for topic in ("streaming", "together", "decode", "long_decode")},
}
ROWS = {name: Recorded(name, got=Completion("a"), unmet="", required="stop_string") for name in ("stop", "stop.stream")}
GOOD = Baseline("the record", "m", Weights(), "float16", {"p": RIGHT.tokens}, {2: 10}, {"p": 0.05}, rows=ROWS)
RANK = Evidence(0, "triton", "k", "ok", fingerprints={"k": "f1"}, geometry="4 heads")
SEEN = Observed(
    model="m",
    precision="float16",
    prefill=Prefill("ok", (RANK,), "triton", "k"),
    dispatches=True,
    probed={"k": ["f1"]},
    site_prompts=site.read([{"request": {"prompt": "p"}, "contains": "ac", "matches": "d$"}]),
    canaries=(GOOD,),
    rows=ROWS,
    wants_key=True,
)


def judge(when=When.UPGRADE, last_good=GOOD, settings=SETTINGS, seen=(), **topics):
    asked = tuple(each for some in {**REPLIES, **topics}.values() for each in some)
    return judging.judge(when, replace(SEEN, replies=asked, **dict(seen)), last_good, settings)


def unpassed(**changes):
    dumped = (finding.dump() for finding in judge(**changes))
    ours = (each for each in dumped if each["name"] not in OF_THE_SERVER)
    return {each["name"]: each["outcome"] for each in ours if each["outcome"] != "passed"}


def fixed(got, **more):
    return [reply("completions", replace(got, token_s=more.pop("token_s", 0.05)), fixed=True, **more)]


def textual(text):
    return [reply("streaming", replace(RIGHT, tokens=(), text=text), against=RIGHT)]


DRIFTED = said(*(Token(each.token, each.logprob - 0.3, {each.token: each.logprob - 0.3}) for each in RIGHT.tokens))
ACCEPTING = replace(SETTINGS, accept_answers=True)
TIMES = ["first_token", "token_time"]


@pytest.mark.parametrize(
    ("changes", "failed", "unjudged"),
    [
        ({}, [], []),
        *(({topic: [reply(topic, TIED, against=RIGHT)]}, [], []) for topic in ("streaming", "together", "decode")),
        *(
            ({topic: [reply(topic, WRONG, against=RIGHT)]}, [topic], [])
            for topic in ("streaming", "together", "decode", "long_decode")
        ),
        *(({topic: [reply(topic, error="500")]}, [topic], []) for topic in ("chat", "streaming", "site_prompts")),
        ({"cached": cached(said(WRONG.tokens[0]))}, ["cached"], []),
        ({"streaming": textual("acd")}, [], []),
        ({"streaming": textual("bxy")}, [], []),
        *(({"streaming": textual(text)}, ["streaming"], []) for text in ("azz", "", "ac", "acdd")),
        ({"chat": chats(30, 30)}, ["chat"], []),
        ({"chat": []}, [], ["chat"]),
        ({"sampling": sampled(TIED, RIGHT, TIED)}, ["sampling"], []),
        ({"sampling": sampled(TIED, RIGHT, TIED, RIGHT, RIGHT)}, [], []),
        ({"sampling": sampled(RIGHT, RIGHT, RIGHT)}, ["sampling"], []),
        ({"sampling": sampled(TIED, WRONG, WRONG)}, ["sampling"], []),
        ({"sampling": sampled(TIED, *[said(step(q=-7.0))] * 2)}, [], []),
        *(
            ({"decode": [reply("decode", replace(RIGHT, **wrong), {"max_tokens": 3}, against=RIGHT)]}, ["usage"], [])
            for wrong in ({"usage": (2, 1204, 1206)}, {"usage": (3, 3, 6)}, {"usage": (2, 3, 4)}, {"finish": "stop"})
        ),
        ({"completions": fixed(said(Token("b", -1.02, {"a": -1.0, "b": -1.02})))}, ["completions"], []),
        (
            {"completions": fixed(said(*(replace(each, top={**each.top, "z": -22.0}) for each in RIGHT.tokens)))},
            ["baseline", "canary"],
            [],
        ),
        ({"completions": fixed(TIED)}, [], []),
        ({"completions": fixed(WRONG)}, ["baseline", "canary"], []),
        ({"completions": fixed(DRIFTED)}, ["baseline", "canary"], []),
        ({"completions": fixed(DRIFTED), "seen": {"precision": "bfloat16"}}, [], []),
        ({"completions": fixed(WRONG), "settings": ACCEPTING}, ["canary"], ["baseline"]),
        ({"completions": fixed(WRONG), "seen": {"model": "new"}}, [], ["baseline", "canary", *TIMES]),
        ({"last_good": Baseline()}, [], ["baseline", "survey", *TIMES]),
        ({"last_good": Baseline(), "seen": {"peers": (GOOD,)}}, [], TIMES),
        (
            {"last_good": Baseline(), "seen": {"peers": (replace(GOOD, answers={"p": WRONG.tokens}),)}},
            ["baseline"],
            TIMES,
        ),
        ({"when": When.ROLLBACK, "completions": fixed(WRONG), "seen": {"model": "new"}}, ["as_before"], []),
        ({"when": When.SERVING, "completions": fixed(WRONG)}, [], []),
        ({"cached": cached(seconds=19)}, [], []),
        ({"cached": cached(seconds=21)}, ["first_token"], []),
        ({"cached": cached(seconds=30, starved=0.6)}, [], ["first_token"]),
        ({"completions": fixed(RIGHT, token_s=0.25, starved=0.2)}, ["token_time"], []),
        ({"completions": fixed(RIGHT, token_s=0.25), "seen": {"shared": True}}, [], TIMES),
        ({"completions": fixed(RIGHT, token_s=0.02), "last_good": replace(GOOD, token_s={"p": 0.004})}, [], []),
        ({"seen": {"prefill": Prefill("r", (RANK,), "fallback")}}, ["expected_path"], []),
        ({"seen": {"prefill": Prefill()}}, ["evidence", "expected_path"], ["verdicts"]),
        ({"seen": {"probed": {"k": ["f2"]}}}, ["verdicts"], []),
        ({"site_prompts": [reply("site_prompts", TIED)]}, ["site_prompts"], []),
    ],
)
def test_each_check_fails_for_its_own_fault_alone(changes, failed, unjudged):
    assert unpassed(**changes) == {**dict.fromkeys(failed, "failed"), **dict.fromkeys(unjudged, "not_judged")}
    assert bool(judging.verdict(judge(**changes))) == bool(failed)


def test_a_missing_verdict_names_both_fingerprints():
    verdict = judging.verdict(judge(seen={"probed": {"k": ["f2"]}}))
    assert [word for word in ("f1", "f2", "4 heads") if word not in verdict] == []


def test_a_dead_server_fails_and_nothing_else_passes():
    outcomes = unpassed(seen={"died": "gone"})
    assert (outcomes.pop("survival"), set(outcomes.values())) == ("failed", {"not_judged"})
    assert len(outcomes) == len(judge()) - len(OF_THE_SERVER) - 1


@pytest.mark.parametrize(
    ("topic", "again", "blocks"),
    [
        ("chat", {}, False),
        ("chat", {"status": 503}, True),
        ("chat", {"about": "another"}, True),
        ("completions", {}, True),
        ("site_prompts", {}, True),
    ],
)
def test_the_old_releases_failure_of_the_same_request_is_reported_and_may_not_block(topic, again, blocks):
    failure = reply(topic, error="It failed.", status=500)
    old = judging.baseline(SEEN, judge(**{topic: [failure]}), Weights())
    findings = judge(last_good=replace(GOOD, faults=old.faults), **{topic: [replace(failure, **again)]})
    assert bool(judging.verdict(findings)) == blocks
    assert topic in [finding.name for finding in findings if finding.dump()["outcome"] == "failed"]


@pytest.mark.parametrize(("when", "blocks"), [(When.SERVING, False), (When.ROLLBACK, False), (When.UPGRADE, True)])
def test_a_record_that_names_only_the_failed_check_excuses_only_its_own_release(when, blocks):
    findings = judge(when, replace(GOOD, failed=("cached",)), cached=cached(said(WRONG.tokens[0])))
    assert bool(judging.verdict(findings)) == blocks


@pytest.mark.parametrize(("others", "outcome"), [(0, None), (1, None), (4, "failed")])
def test_without_log_probabilities_one_other_answer_may_be_a_tie_and_many_are_not(others, outcome):
    last_good = replace(GOOD, answers=dict.fromkeys("1234", void("abcdefgh").tokens))
    gots = [void("Xbcdefgh")] * others + [void("abcdefgh")] * 4
    asked = [reply("completions", got, about=name, fixed=True) for name, got in zip("1234", gots)]
    assert unpassed(last_good=last_good, completions=asked).get("baseline") == outcome


def test_answers_are_compared_no_further_than_a_token_without_text():
    one, two = (step(**{"": -1.0, "a": -2.0}), step(x=-0.1, y=-9.0)), (step(**{"": -1.0, "a": -2.0}), WRONG.tokens[0])
    assert answers.compare(one, two).distance == 0


@pytest.mark.parametrize("fewer", [{}, {"a": -1.0}])
def test_an_unlikely_token_of_an_echo_says_nothing_of_the_tokens_that_a_shorter_list_lacks(fewer):
    long_list = (Token("z", -12.0, {"a": -1.0, "b": -2.0, "c": -3.0, "z": -12.0}),)
    short_list = (Token("z", -12.0, {**fewer, "z": -12.0}),)
    assert answers.compare(long_list, short_list).distance == 0


def test_a_likely_token_that_has_left_the_list_of_an_echo_is_a_difference():
    before = (Token("z", -12.0, {"a": -1.0, "b": -5.0, "z": -12.0}),)
    after = (Token("z", -12.0, {"b": -5.0, "c": -6.0, "z": -12.0}),)
    assert answers.compare(before, after).distance > SETTINGS.logprob_tolerance


def completion(logprob, top):
    scores = {"tokens": ["a"], "token_logprobs": [logprob], "top_logprobs": [top]}
    return json.dumps({"choices": [{"text": "a", "logprobs": scores, "finish_reason": "length"}]}).encode()


@pytest.mark.parametrize("number", [float("nan"), float("-inf"), -9999.0, 0.5, None])
def test_status_200_with_impossible_numbers_fails(number):
    with pytest.raises(Failure, match="can't be right"):
        replies.whole(completion(number, {"a": number}))


@pytest.mark.parametrize("data", [b"{}", b'{"choices": []}', b'{"choices": [{"logprobs": null}]}', b'"ok"', b"<p>"])
def test_status_200_without_tokens_fails(data):
    with pytest.raises(Failure, match="without tokens"):
        replies.whole(data)


def test_a_zero_is_void_only_where_no_other_token_is_scored():
    assert replies.whole(completion(0.0, {"a": 0.0})).tokens == (Token("a"),)
    assert replies.whole(completion(0.0, {"a": 0.0, "b": -20.0})).tokens[0].logprob == 0


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([completion(-1, {})], "broke off"),
        ([b'{"choices": [{"text": "a"}]}', b"[DONE]"], "without a finish_reason"),
        ([completion(-1, {}), b'{"error": "out of memory"}', b"[DONE]"], "out of memory"),
    ],
)
def test_a_stream_must_end_well(events, message):
    with pytest.raises(Failure, match=message):
        replies.streamed([(0, b"data: " + event + b"\r\n") for event in events])


def test_records_survive_storing_and_those_of_format_1_open():
    assert Baseline.load(json.loads(json.dumps(GOOD.dump())), GOOD.source) == GOOD
    with pytest.raises(Refusal, match="format 2"):
        Baseline.load({**GOOD.dump(), "format": 2}, "x")
    frozen = Path(__file__).parents[1] / "released/format1/host/state/servers/node1/releases.json"
    stored = json.loads(frozen.read_text())["good"][-1]["smoke"]
    assert {**stored, **SmokeRecord.load(stored).dump()} == stored
    assert len(SmokeRecord.load(stored).answer) == 4


VENDOR, ALL = "0.6.3+corex.3.2.3", {"prefill_dispatch", "prefix_cache_fix", "long_decode", "stream_usage", "block_ops"}


@pytest.mark.parametrize(
    ("build", "has_answered", "barred"),
    [
        (safety.Build(VENDOR), False, "any_prompt long_prompt long_decode long_stream block_copies"),
        (safety.Build(VENDOR), True, "long_prompt long_decode long_stream block_copies"),
        (safety.Build(VENDOR, chunked=False), False, "long_prompt long_decode block_copies"),
        (safety.Build(VENDOR, chunked=False, prefix_caching=False), False, "long_decode block_copies"),
        (safety.Build(VENDOR, ALL), False, ""),
        (safety.Build(VENDOR, ALL - {"long_decode"}), False, "long_decode"),
        (safety.Build(VENDOR, ALL - {"prefix_cache_fix"}), False, "long_prompt"),
        (safety.Build(VENDOR, ALL, several_ranks=True), False, "long_prompt"),
        (safety.Build(VENDOR, ALL | {"empty_logits"}, several_ranks=True), False, ""),
        (safety.Build("0.6.3.post1"), False, "long_prompt long_stream"),
        (safety.Build("0.11.2+corex.4.4.0"), False, ""),
        (safety.Build(), False, ""),
    ],
)
def test_no_request_is_sent_that_could_kill_the_build(build, has_answered, barred):
    why_unsafe = safety.find_unsafe_requests(build, has_answered)
    assert [name for name, why in vars(why_unsafe).items() if why] == barred.split()


@pytest.mark.parametrize(
    ("chunk", "room", "longest"), [(64, 2032, 200), (512, 2032, 1500), (1024, 2032, 2032), (8192, 99984, 17000)]
)
def test_the_longest_prompt_reaches_a_third_chunk_and_all_begin_alike(chunk, room, longest):
    needed = texts.lengths(chunk, room)[0]
    assert (needed[0], needed[-1]) == (200, longest)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("Hi", "must be a mapping"),
        ({"request": {"prompt": "a"}}, "needs at least one of: contains"),
        ({"request": {"prompt": "a"}, "contain": "b"}, "`contain` is unknown"),
        ({"request": {"prompt": "a"}, "contains": 4}, "Put it in quotes"),
        ({"request": {"prompt": "a"}, "matches": "("}, "no regular expression"),
        ({"contains": "b"}, "either `prompt` or `messages`"),
        ({"request": {"messages": "Hi"}, "contains": "b"}, "list of mappings"),
        ({"request": {"prompt": "a", "max_tokens": "4"}, "contains": "b"}, "whole number"),
        ({"request": {"prompt": "a"}, "status": 500, "contains": "b"}, "isn't read"),
        ({"request": {"prompt": "a", "echo": True}, "contains": "b"}, "kill vLLM"),
    ],
)
def test_a_mistake_in_a_sites_prompt_is_refused(entry, message):
    with pytest.raises(Refusal, match=f"entry 2: .*{message}"):
        site.read([{"request": {"prompt": "a"}, "contains": "b"}, entry])
