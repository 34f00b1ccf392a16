"""What the gate sends, seen by a stand-in for its HTTP client."""

import json
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import waiting
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._gate import requests, timing
from ansible_collections.bi100.fleet.plugins.module_utils._gate.asker import Asker
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import Baseline
from ansible_collections.bi100.fleet.plugins.module_utils._gate.replies import Completion
from ansible_collections.bi100.fleet.plugins.module_utils._gate.requests import Questions
from ansible_collections.bi100.fleet.plugins.module_utils._gate.safety import UnsafeRequests

SETTINGS = SimpleNamespace(
    request_timeout=1, compile_timeout=1, decode_limit=32768, first_token_ratio=2, token_time_ratio=2
)


class Client:
    def __init__(self, detokenized=None):
        self.routes = {
            "/v1/models": {"data": [{"id": "m", "max_model_len": 100_000}]},
            "/tokenize": {"tokens": list(range(30))},
            "/detokenize": detokenized,
        }

    def json(self, path, body=None, timeout=0):
        return self.routes[path]

    def lines(self, path, body, timeout):
        return 200, [(0, json.dumps({"choices": [{"text": "a", "finish_reason": "length"}]}).encode())]


@pytest.mark.parametrize("chunk", [16384, 32768])
@pytest.mark.parametrize("bar", ["", "it may hang the card"])
def test_the_light_smoke_decodes_past_the_limit_only_where_that_is_safe(chunk, bar):
    asker = Asker(Client(), SETTINGS)
    Questions(asker, UnsafeRequests(long_decode=bar), 16, chunk).ask_smoke_test(reads_cache=True)
    decoded = [reply.request for reply in asker.replies if reply.request["max_tokens"] > 1]
    longest = max(len(request["prompt"]) + request["max_tokens"] for request in decoded)
    assert (longest > SETTINGS.decode_limit) == (not bar)


@pytest.mark.parametrize(("answer", "text"), [({"prompt": "a"}, "a"), ({"text": "a"}, "a"), ({}, ""), ([1], "")])
def test_tokens_become_text_on_vllm_and_on_sglang(answer, text):
    assert Asker(Client(answer), SETTINGS).detokenize([1]) == text


def test_a_waiting_operator_is_told_what_is_being_asked(tmp_path, monkeypatch):
    board = tmp_path / "board"
    monkeypatch.setattr(waiting, "path_of", lambda token: str(board))
    with waiting.shown("token"):
        Asker(Client(), SETTINGS).ask("cached", "a new prompt of 2 tokens", [1, 2], 1)
        assert board.read_text() == "\nasking for a new prompt of 2 tokens, to check `cached`"


def test_a_dead_engine_ends_requests_at_once_though_the_server_keeps_the_others_open():
    """vLLM 0.6.3 can fail one request, take no more connections, and leave the rest hanging."""
    client, released, timed_out = Client(), threading.Event(), []

    def lines(path, body, timeout):
        if body["prompt"] != "fails" and not released.wait(10):
            timed_out.append(body["prompt"])
        raise Failure("The connection was closed.")

    client.lines, client.healthy = lines, lambda: False
    asker = Asker(client, SETTINGS)
    with pytest.raises(Failure, match="stopped answering"):
        asker.send_at_once(
            [asker.question("together", prompt, prompt, 1) for prompt in ("hangs", "fails", "hangs too")]
        )
    released.set()
    assert (timed_out, asker.give_up()) == ([], " These 3 requests were open at once: hangs, fails, hangs too.")


def test_requests_at_once_are_kept_in_the_order_in_which_they_were_given():
    asker, last_ended = Asker(Client(), SETTINGS), threading.Event()

    def send(question, compiles):
        if question.about == "a":
            last_ended.wait()
        else:
            threading.Timer(0.05, last_ended.set).start()
        return question

    asker.send = send
    asker.send_at_once([asker.question("together", prompt, prompt, 1) for prompt in "ab"])
    assert [reply.about for reply in asker.replies] == ["a", "b"]


@pytest.mark.parametrize("measure", [timing.first_token, timing.token_time])
@pytest.mark.parametrize(("times", "slow"), [([1], False), ([6, 1], False), ([6, 4, 1], False), ([6, 4, 5], True)])
def test_only_what_is_slow_three_times_is_slow(measure, times, slow, monkeypatch):
    monkeypatch.setattr(requests, "_PAUSES", (0, 0))
    asker, left, first = Asker(Client(), SETTINGS), list(times), measure is timing.first_token

    def send(question, compiles=False):
        took = left.pop(0)
        return replace(question, seconds=took) if first else replace(question, got=Completion(token_s=took))

    asker.send = send
    questions = Questions(asker, UnsafeRequests(), 16, 512)
    last_good = Baseline(first_token_s={600: 1}, token_s={"p": 1})
    asker.ask("cached" if first else "decode", "p", questions.texts.jumble(600), 1 if first else 6)
    questions.time_again(last_good)
    (time,) = measure(asker.replies, last_good, SETTINGS)
    assert (left, time.now, time.excess > 1) == ([], min(times), slow)
    assert len({str(each.request["prompt"]) for each in asker.replies}) == (len(times) if first else 1)
