"""What differs in vLLM 0.36.0 and SGLang 1.0.1: their entry points, flags, configuration and metrics."""

import shlex
from types import SimpleNamespace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._serving import ask, client, command, launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.facts import Answer
from ansible_collections.bi100.fleet.plugins.module_utils._steps.refusals import Wanted, objections


@pytest.mark.parametrize(
    ("given", "vllm", "port"),
    [
        ("python3 -m vllm.entrypoints.launchers.api_server.entry --model m", True, 8000),
        ("python3 /x/vllm/entrypoints/launchers/api_server/entry.py --port 9", True, 9),
        ("python3 -m vllm.entrypoints.cli.main serve m", True, 8000),
        ("python3 /x/vllm/entrypoints/cli/main.py serve m", True, 8000),
        ("python3 -m vllm.scripts serve m", True, 8000),
        ("python3 /opt/vllm/lib/vllm/scripts.py serve m --port 9", True, 9),
        ("python3 -m sglang.cli.main serve /models/vllm", False, 30000),
        ("python3 /opt/bin/sglang serve --model-path m", False, 30000),
        ("python3 /opt/bin/sglang serve m --port=9", False, 9),
        ("python3 -m sglang.launch_server --model-path m", False, 30000),
    ],
)
def test_each_entry_point_is_a_server_on_its_port(given, vllm, port):
    words = shlex.split(given)
    assert command.server_words(words)
    assert (command.is_vllm(words), command.serves_sglang(words)) == (vllm, not vllm)
    assert (command.names_engine(words), command.script(words)) == (True, "")
    assert (command.port(words) or command.DEFAULT_PORT) == port
    assert [command.will_serve(words, each, []) for each in (port, port + 1)] == [True, False]


@pytest.mark.parametrize("given", ["python3 -m vllm.entrypoints.cli.main bench serve", "python3 /bin/sglang version"])
def test_their_other_commands_are_no_servers(given):
    assert not any(command.will_serve(shlex.split(given), port, []) for port in (8000, 30000))


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("serve m --tp-size 2", "--model-path m --tp-size 2"),
        ("serve --model-type llm m", "--model-path m"),
        ("serve --model m --model-type=auto", "--model m"),
    ],
)
def test_sglang_serve_is_asked_as_the_module_that_it_runs(given, wanted):
    assert ask.as_launch_server(given.split()) == wanted.split()


@pytest.mark.parametrize(
    ("given", "left", "key"),
    [
        ("vllm serve m --api-key one two --port 9", "vllm serve m --api-key one two --port 9", "one"),
        ("vllm serve m --api-key one --port 9", "vllm serve m --port 9", "one"),
        ("vllm serve --api-key one m", "vllm serve m", "one"),
        ("sglang serve m --api-key one", "sglang serve m --api-key one", "one"),
    ],
)
def test_a_key_leaves_the_command_only_where_the_variable_does_the_same(given, left, key):
    found = launch.Launch(**launch.without_key(shlex.split(given), {}))
    assert (" ".join(found.command), found.key()) == (left, key)


@pytest.mark.parametrize(
    ("more", "cards"),
    [({}, 8), ({"use_ray": True}, 1), ({"local_world_size": 4}, 4), ({"data_parallel_size_local": 2}, 16)],
)
def test_the_cards_of_this_machine(more, cards):
    assert ask.cards(SimpleNamespace(**{"world_size": 8, "use_ray": False, **more})) == cards


def test_a_server_without_a_port_is_refused():
    assert ["--uds" in each for each in objections(Wanted(Answer(portless="--uds")))] == [True]


@pytest.mark.parametrize(
    "series",
    [
        {"vllm:num_requests_running": 1, "vllm:num_requests_waiting": 2, "vllm:num_requests_waiting_by_reason": 2},
        {"sglang:num_running_reqs": 1, "sglang:num_queue_reqs": 1, "sglang:num_grammar_queue_reqs": 1},
    ],
)
def test_open_requests(series):
    text = "".join(f'# TYPE {name} gauge\n{name}{{model_name="a b"}} {count:.1f}\n' for name, count in series.items())
    assert client.total(text, client.OPEN_REQUESTS) == 3
