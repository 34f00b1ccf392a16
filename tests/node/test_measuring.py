"""Timing a stand-in server that streams as vLLM does, and keeping its prompts out of results and logs."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._measuring import privacy, work
from ansible_collections.bi100.fleet.plugins.module_utils._measuring.sender import Sender
from ansible_collections.bi100.fleet.plugins.module_utils._measuring.work import TimedRequest
from ansible_collections.bi100.fleet.plugins.module_utils._serving.launch import Launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers.manager import Unmanaged
from ansible_collections.bi100.fleet.plugins.module_utils._steps import measuring

PRIVATE = "the merger is secret"


class Server:
    """Takes a client's place, and has the clock. A prompt's token takes 1 ms, and each further one 50 ms."""

    def __init__(self):
        self.now, self.bodies, self.alive, self.hung, self.foreign_tokens = 0, [], True, False, 0

    def json(self, path, body=None, timeout=0):
        if path == "/tokenize":
            return {"tokens": list(range(len(str(body.get("prompt")))))}
        return {"data": [{"id": "llm", "max_model_len": 300_000}, {"id": "adapter"}]}

    def healthy(self):
        return self.alive

    def metric(self, names):
        return sum(body["max_tokens"] + self.foreign_tokens for body in self.bodies)

    def lines(self, path, body, timeout):
        self.bodies.append(body)
        prompt, started = body.get("prompt") or "a chat", self.now
        self.hung |= prompt == "hang"
        self.alive &= prompt != "die"
        if prompt in ("refuse", "die"):
            return 500, [(self.now, PRIVATE.encode())]
        self.now += (100_000 if prompt == "slow" or self.hung else len(prompt)) / 1000
        if self.now - started > timeout:
            self.now = started + timeout + 0.001
            raise Failure("no answer")
        events = [(started, {"choices": [{"delta": {"role": "assistant"}, "text": ""}]})]
        for number in range(body["max_tokens"]):
            self.now += 0.05 * bool(number)
            scores = {"tokens": [PRIVATE], "top_logprobs": [{PRIVATE: -1}]}
            events.append((self.now, {"choices": [{"text": PRIVATE, "logprobs": scores}]}))
        usage = {"prompt_tokens": len(prompt), "completion_tokens": 99_999}
        last = {"error": PRIVATE} if prompt == "break" else {"choices": [{"finish_reason": "length"}], "usage": usage}
        return 200, [(at, f"data: {json.dumps(event)}\n".encode()) for at, event in (*events, (self.now, last))]


@pytest.fixture
def server(monkeypatch):
    made = Server()
    monkeypatch.setattr(time, "monotonic", lambda: made.now)
    return made


def own(*prompts, **more):
    return [
        TimedRequest(f"line {at}", "", work.COLD, 5, 11, {"prompt": text, **more}) for at, text in enumerate(prompts, 1)
    ]


def test_times_are_of_tokens_and_nothing_private_is_kept(server):
    turn = Sender(server, "key", 60).measure(own(PRIVATE, "refuse", "break", model="gpt-4"), 60, chooses=True)
    good, refused, broken = turn.samples
    assert (good.first_token_s, good.token_s, good.tokens) == pytest.approx((0.02, 0.05, 11))
    assert (refused.error, broken.error) == ("the server answered with status 500", "its stream held an error")
    assert "merger" not in json.dumps(asdict(turn)) and not turn.shared
    assert [server.bodies[-1][field] for field in ("model", "temperature", "ignore_eos")] == ["llm", 0, True]

    server.foreign_tokens = 5
    other = Sender(server, "other", 60).measure(own(PRIVATE, model="adapter", guided_regex="a"), 60, chooses=True)
    assert other.samples[0].text_hash == good.text_hash and other.samples[0].answer != good.answer and other.shared
    assert [server.bodies[-1][field] for field in ("model", "ignore_eos")] == ["adapter", False]


def test_a_burst_repeats_the_latest_requests_of_the_site_that_were_answered(server):
    requests = work.with_crowds(own("refuse", "b", "c", "d", "e", "f", "late"), 6, 2048, 3)
    turn = Sender(server, "key", 60).measure(requests, 600, chooses=True)
    sent = [body["prompt"] for body in server.bodies[3:]]
    assert sent[:6] == ["refuse", "b", "b", "b", "b", "c"]
    assert (sorted(sent[-4:-1]), sent[-1]) == (["d", "e", "f"], "late")
    assert [sample.tokens for sample in turn.samples if "clients" in sample.name] == [33] * 5


def test_the_budget_goes_to_every_length_that_fits_and_to_repeats_of_the_cheap_ones(server):
    requests = [request for request in work.built_in(300_000, 1) if request.kind != work.CROWD]
    turn = Sender(server, "key", 60).measure(requests, 700, chooses=True)
    lengths = [sample.prompt_tokens for sample in turn.samples if sample.name.endswith("cold")]
    assert turn.seconds <= 700 and max(lengths) == 131_072
    assert lengths.count(131_072) == 1 < lengths.count(128)


def test_a_request_at_the_deadline_is_left_out_but_a_hang_or_a_death_fails(server):
    turn = Sender(server, "key", 60).measure(own("a", "slow", "b"), 20, chooses=False)
    assert [sample.name for sample in turn.samples] == ["line 1"]
    with pytest.raises(Failure, match="no answer to line 2"):
        Sender(server, "key", 60).measure(own("a", "hang"), 20, chooses=False)
    server.hung = False
    with pytest.raises(Failure, match=r"stopped answering at line 1\.$"):
        Sender(server, "key", 60).measure(own("die"), 20, chooses=False)


def test_no_decode_goes_past_a_limit_that_may_hang_the_card(server):
    turn = Sender(server, "key", 60, decode_limit=400).measure(own("a" * 389, "a" * 390), 60, chooses=True)
    assert [sample.tokens for sample in turn.samples] == [11, 1]


@pytest.mark.parametrize(
    ("flags", "version", "logs"),
    [
        ("", "0.6.3+corex", True),
        ("--disable-log-requests", "0.6.3", False),
        ("--max-log-len 0", "0.9.2", True),
        ("", "0.11.0", False),
        ("--enable-log-requests", "0.11.0", True),
        ("--log-requests", "", True),
    ],
)
def test_which_servers_log_their_prompts(flags, version, logs):
    assert bool(privacy.how_to_silence(flags.split(), version)) == logs


def test_a_made_up_prompt_shows_logging_that_the_command_does_not(server, monkeypatch, tmp_path):
    monkeypatch.setattr(privacy, "can_erase", lambda process: False)
    monkeypatch.setattr(measuring, "how_to_silence", lambda node, process: "")
    manager = Unmanaged(None, Launch(), tmp_path)
    node = SimpleNamespace(service=SimpleNamespace(manager=manager))
    monkeypatch.setattr(time, "sleep", lambda _: manager.log_path.write_text("POST /v1/completions 200"))
    measuring._check_privacy(node, None, Sender(server, "key", 60))

    manager.log_path.unlink()
    monkeypatch.setattr(time, "sleep", lambda _: manager.log_path.write_text(str(server.bodies[-1]["messages"])))
    with pytest.raises(Failure, match="would stay on the node"):
        measuring._check_privacy(node, None, Sender(server, "key", 60))


def test_what_a_server_logs_of_the_workload_is_erased_also_if_it_dies(tmp_path):
    log = tmp_path / "log"
    log.write_text("as it was\n")
    echo = [sys.executable, "-S", "-c", "print(input())"]
    with log.open("a") as output, subprocess.Popen(echo, stdin=subprocess.PIPE, stdout=output, stderr=output) as child:
        assert privacy.can_erase(procs.find(child.pid))
        with privacy.erasing(procs.find(child.pid)):
            child.communicate(f"Received request cmpl-1: prompt: {PRIVATE!r}\n".encode())
            assert PRIVATE in log.read_text()
    assert log.read_text() == "as it was\nReceived request cmpl-1: [31 characters left out]\n"


def test_the_log_is_erased_also_if_the_measuring_is_killed(tmp_path):
    log = tmp_path / "log"
    with log.open("a") as output, subprocess.Popen(
        ["cat"], stdin=subprocess.PIPE, stdout=output, stderr=output
    ) as child:
        reader, writer = os.pipe()
        measuring = os.fork()
        if not measuring:
            try:
                with privacy.erasing(procs.find(child.pid)):
                    log.write_text(f"Received request cmpl-1: prompt: {PRIVATE!r}")
                    os.kill(os.getpid(), signal.SIGKILL)
            finally:
                os._exit(1)
        os.close(writer)
        with open(reader) as pipe:
            pipe.read()  # until the last process that the killed one had forked has ended
        os.waitpid(measuring, 0)
    assert log.read_text() == "Received request cmpl-1: [31 characters left out]"


def test_only_files_and_the_null_device_can_be_erased():
    def can_erase(output):
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=output, stderr=subprocess.DEVNULL) as child:
            return privacy.can_erase(procs.find(child.pid))

    keeper, terminal = os.openpty()  # as a container that was run with -t has
    assert [can_erase(output) for output in (subprocess.DEVNULL, subprocess.PIPE, terminal)] == [True, False, False]
    os.close(keeper)
    os.close(terminal)
