"""What the gate sends, seen by a stand-in for its HTTP client."""

import json
from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import waiting
from ansible_collections.bi100.fleet.plugins.module_utils._gate.asker import Asker
from ansible_collections.bi100.fleet.plugins.module_utils._gate.requests import Questions
from ansible_collections.bi100.fleet.plugins.module_utils._gate.safety import Bars

SETTINGS = SimpleNamespace(request_timeout=1, compile_timeout=1, decode_limit=32768)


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
    Questions(asker, Bars(long_decode=bar), 16, chunk).light(reads_cache=True)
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
        assert board.read_text() == "asking for a new prompt of 2 tokens, to check `cached`"
