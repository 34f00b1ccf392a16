import re
import shlex
from dataclasses import replace

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import redact
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import fill
from ansible_collections.bi100.fleet.plugins.module_utils._serving import command, launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.facts import Answer, Facts, Shapes
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers import systemd
from ansible_collections.bi100.fleet.plugins.module_utils._serving.settings import ServiceSettings
from ansible_collections.bi100.fleet.plugins.module_utils._steps.refusals import Wanted, objections
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs

SERVER = "python3 -m vllm.entrypoints.openai.api_server"


def declared(**settings):
    defaults = {name[len(specs.PREFIX) :]: value for name, value in specs.DEFAULTS.items()}
    return launch.declared(fill(ServiceSettings, {**defaults, **settings}))


VLLM = "vllm.entrypoints.openai.api_server"


@pytest.mark.parametrize(
    ("given", "found"),
    [
        (f"{SERVER} --model m", [VLLM, "--model", "m"]),
        ("/opt/bin/vllm serve m", ["/opt/bin/vllm", "serve", "m"]),
        (
            "python3 /x/vllm/entrypoints/openai/api_server.py -tp 2",
            ["/x/vllm/entrypoints/openai/api_server.py", "-tp", "2"],
        ),
        ("numactl -N 0 vllm serve m", ["vllm", "serve", "m"]),
        ("sh -c 'exec vllm serve m --config a.yaml'", ["vllm", "serve", "m", "--config", "a.yaml"]),
        ("sh -c 'exec vllm serve $MODEL'", []),
        ("bash -lc 'cd /srv && vllm serve m'", []),
        ("./start.sh", []),
        ("python3 -m sglang.launch_server --model m", ["sglang.launch_server", "--model", "m"]),
        ("python3 -mvllm.scripts serve m", ["vllm.scripts", "serve", "m"]),
    ],
)
def test_the_server_is_found_in_a_command_only_where_no_shell_could_change_it(given, found):
    assert command.server_words(shlex.split(given)) == found


@pytest.mark.parametrize(
    ("given", "script"),
    [
        ("./start.sh 8000", "./start.sh"),
        ("bash -e start.sh", "start.sh"),
        ("sh -c 'exec /srv/start.sh'", "/srv/start.sh"),
        ("/usr/bin/python3 -u serve.py --model m", "serve.py"),
        (SERVER, ""),
        ("/opt/bin/vllm serve m", ""),
        ("systemctl start llm", ""),
    ],
)
def test_a_wrapper_script_is_found(given, script):
    assert command.script(shlex.split(given)) == script


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (f"CUDA_VISIBLE_DEVICES=0 {SERVER}", "CUDA_VISIBLE_DEVICES. Put that in bi100_service_env"),
        ("nohup vllm serve m > out.log 2>&1 &", "`>`, and no shell reads it"),
        ("vllm serve m 2>err.log", "`2>err.log`"),
        ("vllm serve m | tee log", "`|`"),
    ],
)
def test_a_command_that_needs_a_shell_is_refused(given, cause):
    with pytest.raises(Refusal, match=re.escape(cause)):
        command.check_needs_no_shell(declared(service_command=given).command)
    command.check_needs_no_shell(["sh", "-c", given])


FACTS = Facts("0.6.3", "m", "", 1, True, False, None, Shapes(4, 1, 256))
PLAIN = Answer(port=8000, facts=replace(FACTS, chunked=False))
BAD_FLAG = Answer(stage="flags", error="unrecognized arguments: --reasoning-parser")


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        (Wanted(Answer(port=8000, facts=FACTS), port=8000), None),
        (Wanted(Answer(port=8001, facts=FACTS), port=8000), "listen on 8001"),
        (Wanted(Answer(tls=True, facts=FACTS)), "TLS"),
        (Wanted(PLAIN), "No request would reach forward_prefix"),
        (Wanted(PLAIN, dispatches=False), None),
        (Wanted(PLAIN, final=False), None),
        (Wanted(BAD_FLAG, dispatches=False), "--reasoning-parser"),
        (Wanted(BAD_FLAG, final=False), None),
        (Wanted(Answer(), dispatches=False, port=30000), None),
    ],
)
def test_what_the_plan_holds_against_a_command(wanted, cause):
    assert [cause in each for each in objections(wanted)] == ([True] if cause else [])


def test_bi100_model_overrides_the_engines_shapes():
    assert FACTS.shapes.overridden({"block_size": "32", "dtype": "half"}) == Shapes(4, 1, 256, "float16", 32)
    for given, cause in [({"head": 1}, "unknown key `head`"), ({"dtype": "fp4"}, "bfloat16")]:
        with pytest.raises(Refusal, match=cause):
            FACTS.shapes.overridden(given)


def test_a_command_as_one_string_keeps_its_text_and_loses_its_key():
    wanted = declared(service_command=f"{SERVER} --api-key 'a b' \\\n --port=81 --response-role '$(id); x'")
    assert wanted.command[3:] == ["--port=81", "--response-role", "$(id); x"]
    assert (wanted.port, wanted.env["VLLM_API_KEY"]) == (81, "a b")
    assert "a b" not in repr(wanted)


@pytest.mark.parametrize(
    "settings",
    [
        {"service_command": "python 'open"},
        {"service_command": ["python", {"a": 1}]},
        {"service_command": ["python", "--port", "http"]},
        {"service_env": {"A B": "1"}},
    ],
)
def test_a_malformed_command_or_environment_is_refused(settings):
    with pytest.raises(Refusal):
        declared(**settings)


@pytest.mark.parametrize(
    ("given", "first"),
    [
        (SERVER, ""),
        ("/opt/bin/vllm serve /m", "/opt/bin"),
        ("/opt/bin/sglang serve /m", "/opt/bin"),
        ("python3 run/serve.py", "/srv/run"),
    ],
)
def test_the_import_path_starts_where_the_command_makes_it(given, first):
    assert declared(service_command=given, service_dir="/srv").interpreter("python3").first == first


def test_keys_are_masked_in_logs_and_command_lines():
    log = "args: Namespace(api_key='one two', port=1) --api-key three --api_key=four hf_five"
    masked = redact.text(log, redact.secrets_in({"HF_TOKEN": "hf_five", "MAX_TOKENS": "port"}))
    assert not {"one", "two", "three", "four", "five"} & set(masked.replace("_", " ").replace("=", " ").split())
    assert "port=1" in masked


def test_no_setting_can_add_a_line_to_a_unit():
    wanted = declared(service_command=["/bin/x", "a\nUser=root", "%h $X"])
    assert systemd.service_section(wanted, "/env")[3] == r'ExecStart="/bin/x" "a\x0aUser=root" "%%h $$X"'
    with pytest.raises(Refusal):
        systemd.service_section(declared(service_command="/bin/x", service_dir="/a\nUser=root"), "/env")
