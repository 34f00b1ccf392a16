"""The decisions of a baked image's program. tests/containers/test_proving.py runs it."""

import io
import json
import os
import time

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure, Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import Baseline
from ansible_collections.bi100.fleet.plugins.module_utils._image import (
    cli,
    configuration,
    expectation,
    gate,
    instance,
    serve,
)
from ansible_collections.bi100.fleet.plugins.module_utils._image.standing import GateRecord

ANSWERS = Baseline(model="m").dump()


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [("bool", "Yes", True), ("bool", "0", False), ("float", "2", 2.0), ("int", "7", 7), ("list", "[1]", [1])],
)
def test_a_variable_becomes_its_setting(kind, text, value):
    assert configuration.parse("name", text, {"type": kind}) == value


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *(("float", text) for text in ("nan", "-1", "inf", "30s")),
        *(("int", text) for text in ("1.5", "true")),
        *(("dict", text) for text in ("/model", "[]")),
        ("bool", "maybe"),
        pytest.param("list", "[" * 100_000, id="nested"),
    ],
)
def test_a_bad_variable_is_refused_by_name(kind, text):
    with pytest.raises(Refusal, match="BI100_NAME must be"):
        configuration.parse("name", text, {"type": kind})


@pytest.mark.parametrize("text", ["routes,metrics", "routes, metrics", '["routes", "metrics"]'])
def test_names_have_commas_between_them(text):
    assert configuration.parse("accept", text, {"type": "list", "elements": "str"}) == ["routes", "metrics"]


def test_a_choice_may_have_any_case():
    spec = {"type": "str", "choices": ["any", "triton"]}
    assert configuration.parse("expect_path", "Triton", spec) == "triton"
    with pytest.raises(Refusal, match="The choices are: any, triton"):
        configuration.parse("expect_path", "fast", spec)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_one_servers_answers_are_a_peers(encoding):
    text = json.dumps(ANSWERS, indent=1).replace("\n", "\r\n")
    assert expectation.read(io.BytesIO(text.encode(encoding)), "It") == {"peers": {"given": ANSWERS}, "canaries": {}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "is not what") for text in ("", "[]", '{"peers": []}', '{"peers": {"a": 1}}', '{"answers": {}}')),
        ('{"reason": "It is loading."}', "holds no answers: It is loading"),
        (json.dumps({**ANSWERS, "format": 2}), "have format 2"),
        pytest.param(" " * (expectation.MAX_BYTES + 1), "over 8 MiB", id="large"),
    ],
)
def test_what_holds_no_answers_is_refused(text, message):
    with pytest.raises(Refusal, match=message):
        expectation.read(io.BytesIO(text.encode()), "It")


def test_a_pass_belongs_to_one_process_and_ends_with_the_first_answers(tmp_path):
    store, me = Store(tmp_path), procs.find(os.getpid())
    passed, failed = (GateRecord((me.pid, me.start), state) for state in ("passed", "failed"))
    expectation.hand_over(store, io.BytesIO(b'{"peers": {}}'))
    assert passed.settled(store) and not GateRecord((me.pid, me.start + 1), "passed").settled(store)
    assert not GateRecord(passed.server, "judging").settled(store)
    for name in ("first", "second"):
        expectation.hand_over(store, io.BytesIO(json.dumps({"canaries": {name: ANSWERS}}).encode()))
    assert list(store.load("expected")["canaries"]) == ["first"]
    assert not passed.settled(store) and failed.settled(store)
    assert GateRecord(passed.server, "passed", expecting=True).settled(store)


def test_a_gate_that_could_ask_nothing_has_not_passed():
    with pytest.raises(Failure, match=r"can't be proved\. Not asked"):
        gate.pass_message(
            {"gate": [{"name": "completions", "outcome": "not_judged", "reason": "Not asked: unpatched."}]}
        )


@pytest.mark.parametrize(
    ("command", "ours"),
    [
        ("/usr/local/bin/python3 -IS /usr/local/bin/bi100 serve -- vllm serve /model", True),
        ("python3 /usr/local/bin/bi100 serve --entrypoint", True),
        ("bi100 serve -- /start", True),
        ("/sbin/docker-init -- bi100 serve -- /start", False),
        ("python3 -IS /usr/local/bin/bi100 ready", False),
        ("python3 /usr/local/bin/vllm serve bi100", False),
        ("", False),
    ],
)
def test_serve_is_told_from_the_server(command, ours):
    assert instance.is_serve(command.split()) == ours


def test_pruning_spares_what_another_container_still_uses(tmp_path):
    ages = {"runs/gone/serve.json": 9, "runs/old/serve.json": 5, "evidence/1-1.json": 8, "evidence/1-2.json": 4}
    for name, days in {**ages, "runs/gone": 2}.items():
        if name in ages:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - days * 86400,) * 2)
    instance.prune(tmp_path / "runs")
    assert {str(each.relative_to(tmp_path)) for each in tmp_path.rglob("*.json")} == {
        "runs/old/serve.json",
        "evidence/1-2.json",
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("serve python3 -m vllm", "Put -- before a command"),
        ("ready -- now", "doesn't take now"),
        ("idle --settle -1", "not a number of seconds"),
    ],
)
def test_a_mistyped_command_is_refused(words, message, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["bi100", *words.split()])
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "key", "handed"),
    [
        ("python3 -m sglang.launch_server", "k", True),
        ("python3 -m sglang.launch_server", "", False),
        ("python3 -m sglang.launch_server --api-key own", "k", False),
        ("vllm serve /model", "k", False),
    ],
)
def test_serve_hands_sglang_the_key_that_it_would_not_read(command, key, handed):
    words = serve.with_its_key(command.split(), {"VLLM_API_KEY": key}, "python3")
    assert (words[3:] if handed else words) == command.split()
