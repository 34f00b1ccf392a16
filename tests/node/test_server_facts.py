"""The checks of what a server says of itself, of its cache, of several clients, and of exact answers."""

import json
from dataclasses import replace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._gate import profile
from ansible_collections.bi100.fleet.plugins.module_utils._gate.answers import Token
from ansible_collections.bi100.fleet.plugins.module_utils._gate.checks import same_answers, server, speed
from ansible_collections.bi100.fleet.plugins.module_utils._gate.profile import Profile
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import (
    Baseline,
    Failed,
    GateSettings,
    Inconclusive,
    Observed,
    Passed,
    Reply,
)
from ansible_collections.bi100.fleet.plugins.module_utils._gate.replies import Completion
from ansible_collections.bi100.fleet.plugins.module_utils._serving.options import Options

SETTINGS = GateSettings("any", 300, 300, 0.25, 2, 2, 32768, False, [], same_answers=True)
SIZES = {"max_model_len": "2048", "max_num_seqs": "8", "enable_prefix_caching": "True", "gpu_memory_utilization": "0.9"}
PROFILE = Profile(
    options=Options(["llm"], {}, SIZES),
    models=["llm"],
    length=2048,
    routes=["POST /tokenize"],
    metrics=["vllm:prompt_tokens"],
    kv_tokens=16000,
    hits_cache=True,
    cached_s={"2": 0.3},
    clients_s=2.0,
)
OLD = Baseline("the record", "m", profile=PROFILE)


def flags(**changed):
    return Options(["llm"], {}, {name: value for name, value in {**SIZES, **changed}.items() if value})


def repeat(seconds, **more):
    return [Reply("cached", "p", {"prompt": [1, 2]}, against=Completion(), seconds=seconds, **more)]


def clients(seconds, **more):
    return [Reply("throughput", "p", seconds=0.1)] * 7 + [Reply("throughput", "p", seconds=seconds, **more)]


AS_FAST = (*repeat(0.3), *clients(2))


def seen(replies=AS_FAST, **changes):
    return Observed(tuple(replies), model="m", profile=replace(PROFILE, **changes))


@pytest.mark.parametrize(
    ("check", "observed", "outcome"),
    [
        (server.model_names, seen(models=["new", "llm"]), Passed),
        (server.model_names, seen(models=["new"]), Failed),
        (server.routes, seen(routes=["GET /tokenize"]), Failed),
        (server.routes, seen(routes=[]), Inconclusive),
        (server.metrics, seen(metrics=[]), Failed),
        (server.metrics, seen(metrics=[], idle_metrics=PROFILE.metrics), Passed),
        (server.context_length, seen(length=4096), Passed),
        (server.context_length, seen(length=1024), Failed),
        (server.context_length, seen(length=1024, options=flags(max_model_len="1024")), Passed),
        (server.context_length, seen(length=512, options=flags(max_model_len="1024")), Failed),
        (server.kv_capacity, seen(kv_tokens=15000), Passed),
        (server.kv_capacity, seen(kv_tokens=2000), Failed),
        (server.kv_capacity, seen(kv_tokens=2000, options=flags(gpu_memory_utilization="0.5")), Passed),
        (server.kv_capacity, seen(kv_tokens=2000, options=flags(gpu_memory_utilization="0.95")), Failed),
        (server.kv_capacity, seen(kv_tokens=2000, options=flags(gpu_memory_utilization="0.89")), Failed),
        (server.kv_capacity, seen(kv_tokens=9000, options=flags(max_num_seqs="64")), Passed),
        (server.kv_capacity, seen(kv_tokens=2000, options=flags(max_num_seqs="64")), Failed),
        (server.kv_capacity, seen(kv_tokens=2000, options=flags(max_model_len="256")), Passed),
        (server.kv_capacity, seen(kv_tokens=2000, options=flags(max_model_len="2000")), Failed),
        (server.kv_capacity, seen(kv_tokens=2080, options=flags(num_gpu_blocks_override="130")), Passed),
        (server.kv_capacity, seen(kv_tokens=2080, options=flags(num_gpu_blocks_override="900")), Failed),
        (server.kv_capacity, seen(kv_tokens=2000, options=flags(dtype="float32")), Passed),
        (server.kv_capacity, replace(seen(kv_tokens=2000), model="larger"), Inconclusive),
        (speed.cache_saving, seen(repeat(0.7)), Passed),
        (speed.cache_saving, seen(hits_cache=False), Failed),
        (speed.cache_saving, seen(hits_cache=False, options=flags(enable_prefix_caching=None)), Inconclusive),
        (speed.cache_saving, seen(repeat(12)), Failed),
        (speed.cache_saving, seen(repeat(12) + repeat(0.3)), Passed),
        (speed.cache_saving, seen(repeat(2, starved=0.8)), Inconclusive),
        (speed.throughput, seen(clients(3.9)), Passed),
        (speed.throughput, seen(clients(9)), Failed),
        (speed.throughput, seen(clients(9) + clients(2)), Passed),
        (speed.throughput, seen(clients(9, starved=0.7)), Inconclusive),
        (speed.throughput, seen(clients(16), options=flags(max_num_seqs="1")), Passed),
        (speed.throughput, seen(clients(16), options=flags(max_num_seqs="7")), Failed),
        (speed.throughput, seen(clients(0, error="500")), Failed),
    ],
)
def test_a_loss_fails_unless_a_flag_or_the_load_explains_it(check, observed, outcome):
    assert type(check(observed, OLD, SETTINGS)) is outcome
    assert type(check(seen(), OLD, SETTINGS)) is Passed
    assert type(check(seen(), Baseline(), SETTINGS)) is Inconclusive


def page(tokens, aborted=1, hits=""):
    return (
        f'# TYPE vllm:num_requests_running gauge\nvllm:num_requests_running{{model_name="a b"}} 0.0\n'
        f'vllm:prompt_tokens_total{{model_name="a"}} {tokens}\nvllm:prompt_tokens_created 1.7e+09\n'
        f"vllm:aborted_total {aborted}\nprocess_cpu_seconds_total {tokens}\n{hits}"
    )


def test_a_gauge_that_appears_only_after_a_logging_interval_is_not_demanded():
    name = "vllm:avg_prompt_throughput_toks_per_s"
    assert profile.metric_names("", f"# TYPE {name} gauge\n{name} 3.0\n") == ([], [name])


def test_a_metric_counts_as_published_only_while_it_works():
    gauge = "vllm:num_requests_running"
    assert profile.metric_names(page(1.0), page(1e3)) == ([gauge, "vllm:prompt_tokens"], ["vllm:aborted"])
    assert profile.metric_names(page(1.0), page(1.0, aborted=2)) == (["vllm:aborted", gauge], [])


@pytest.mark.parametrize(
    ("before", "after", "hits"),
    [
        ("vllm:prefix_cache_hits_total 64.0", "vllm:prefix_cache_hits_total 64.0", False),
        ("", 'sglang:cached_tokens_total{a="b"} 100.0', True),
        ("vllm:gpu_prefix_cache_hit_rate 0.9", "vllm:gpu_prefix_cache_hit_rate 0.8", True),
        ("", "vllm:gpu_prefix_cache_hit_rate 0.0", False),
        ("", "", None),
    ],
)
def test_each_engine_counts_hits_in_its_own_way(before, after, hits):
    assert profile.hits_cache(before, after) is hits


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ('vllm:cache_config_info{block_size="16",num_gpu_blocks="130",num_gpu_blocks_override="None"} 1.0', 2080),
        ('sglang:max_total_num_tokens{tp_rank="0"} 4096.0\nsglang:max_total_num_tokens{tp_rank="1"} 4096.0', 4096),
        ('vllm:cache_config_info{block_size="16",num_gpu_blocks="None"} 1.0', None),
    ],
)
def test_the_size_of_the_cache(text, tokens):
    assert profile.kv_tokens(text) == tokens


def answered(topic, about, tokens, **more):
    return Reply(topic, about, got=Completion("".join(tokens), tuple(map(Token, tokens))), **more)


LONG = ["a"] * 1000
EXACT = replace(
    OLD, answers={"p": (Token("a"), Token("b"))}, decodes={"the cold decode": LONG, "the cached decode": LONG}
)


@pytest.mark.parametrize(
    ("short", "cached", "old", "outcome", "words"),
    [
        ("ab", LONG, EXACT, Passed, "over 1,000 tokens"),
        ("ab", [*LONG[:-1], "b"], EXACT, Failed, "Token 1,000 of the cached decode"),
        ("ac", LONG, EXACT, Failed, "Token 2 of p"),
        ("ab", LONG, replace(EXACT, model="other weights", decodes={"the cold decode": ["b"]}), Failed, "Token 1 "),
        ("ab", LONG, replace(EXACT, decodes={}), Inconclusive, "no long decode"),
        ("ab", LONG, Baseline(), Inconclusive, "No comparison"),
    ],
)
def test_same_answers_allows_no_other_token(short, cached, old, outcome, words):
    replies = [
        answered("completions", "p", short, fixed=True),
        answered("same_answers", "the cold decode", LONG),
        answered("same_answers", "the cached decode", cached),
    ]
    result = same_answers.same_answers(seen(replies), old, SETTINGS)
    assert (type(result), words in result.reason) == (outcome, True)


def test_the_record_keeps_all_of_it():
    record = replace(EXACT, profile=replace(PROFILE, hits_cache=False))
    assert Baseline.load(json.loads(json.dumps(record.dump())), record.source) == record
