"""What a gate quotes of the log when the server errs, and what it says of the checks that it didn't judge."""

from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._gate import judging, replies
from ansible_collections.bi100.fleet.plugins.module_utils._gate.judging import When
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import Baseline, Recorded
from ansible_collections.bi100.fleet.plugins.module_utils._gate.requests import Scope
from ansible_collections.bi100.fleet.plugins.module_utils._serving.client import complaint
from ansible_collections.bi100.fleet.plugins.module_utils._steps import gate_session, smoke

from tests.node.test_survey import SETTINGS, gate, known_engine, surroundings  # noqa: F401
from tests.support import model_server

ACCESS = '127.0.0.1:1 - "POST /v1/chat/completions HTTP/1.1" 500'
TRACEBACK = 'Traceback (most recent call last):\n  File "x.py", line 1, in f\n{}: as planted'


def failure_of_a_chat(monkeypatch, logs_access=True, raises=""):
    """Before the chat and after it, the server raises for requests that the gate doesn't mind."""
    log, answer = [], model_server.Handler.answer

    def logging(handler, status, *rest):
        if logs_access:
            log.append(f'127.0.0.1:1 - "{handler.command} {handler.path} HTTP/1.1" {status}')
        if status >= 400 and (name := raises if "chat" in handler.path else logs_access and "ValueError"):
            log.append(TRACEBACK.format(name))
        answer(handler, status, *rest)

    monkeypatch.setattr(model_server.Handler, "answer", logging)
    monkeypatch.setattr(gate_session, "_LOG_LAG_S", 0)
    with model_server.serving("chat_500", "mistakes_500") as server:
        node, service, process = surroundings(server)
        service.launch = SimpleNamespace(env={}, server_command=[])
        service.manager = SimpleNamespace(log_position=log.__len__, shareable_log=lambda at: "\n".join(log[at:]) or " ")
        exam = gate_session.GateSession(node, service, process, SETTINGS, Baseline().weights)
        observed = exam.run(lambda questions: questions.ask_full_gate(Baseline(), (), Scope.WHOLE))
    findings = judging.judge(When.UPGRADE, observed, Baseline(), SETTINGS)
    return str(exam.with_log_of(smoke.requests_to_blame(observed, findings, Baseline()), Failure("It failed.")))


@pytest.mark.parametrize(
    ("server", "quoted"),
    [
        ({"raises": "KeyError"}, f"From its log:\n{TRACEBACK.format('KeyError')}"),
        (
            {},
            f"The server logged no exception. Its log at that time:\n{ACCESS}",
        ),
        ({"logs_access": False}, "The server logged nothing, or its log can't be read."),
    ],
    ids=["exception", "none", "silent"],
)
def test_the_log_is_that_of_the_failing_request(monkeypatch, server, quoted):
    assert failure_of_a_chat(monkeypatch, **server) == f"It failed. {quoted}"


def test_an_error_without_a_message_says_so():
    assert str(complaint("/v1/x", 1, 500, b" \n")) == "/v1/x answered with status 500 and no message."


def test_an_error_of_the_servers_own_shows_no_text_that_may_be_another_clients():
    error = b'{"error": {"message": "ValueError: no grammar for my diagnosis. CUDA out of memory"}}'
    with pytest.raises(Failure) as in_a_stream:
        replies.streamed([(0, b"data: " + error), (0, b"data: [DONE]")])
    for shown in (str(complaint("/v1/x", 1, 500, error)), str(in_a_stream.value)):
        assert ("diagnosis" in shown, "ValueError … out of memory" in shown) == (False, True)
    assert "diagnosis" not in str(Recorded("plain", status=400, error=error.decode()).dump())


def test_only_a_canary_with_nothing_to_compare_with_leaves_an_unusual_gap():
    def gaps(run, kind):
        return {name for name, check in run.checks.items() if check.get("gap") == kind}

    first = gate(Baseline())
    assert gaps(first, "unusual") == {"baseline", "survey"}
    assert {"canary", "first_token"} <= gaps(first, "usual")
    assert {"api_key", "site_prompts", "same_answers"} <= gaps(first, "not_configured")
    later = gate(first.record, scope=Scope.LATER_WAVE)
    assert gaps(later, "unusual") <= {"token_time"}  # which a stand-in that streams all at once may not show
    assert {"throughput", "long_decode"} <= gaps(later, "usual")
