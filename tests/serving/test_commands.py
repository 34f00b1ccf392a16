"""Commands as sites write them, read by the real engine."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible_collections.bi100.fleet.plugins.module_utils._serving import ask

from lab.fleet import Lab
from tests.support.fleet import LEAN, configure
from tests.support.playbook import play

# One process answers them all, since importing the engine is what takes the time.
ASK_ALL = """
import json, runpy, sys
from vllm.config import DeviceConfig
DeviceConfig.__init__ = lambda self, device: vars(self).update(device_type="cuda", device=None)  # as on a card
ask, answers = runpy.run_path(sys.argv[1]), []
for entry, *arguments in json.load(sys.stdin):
    answers.append({})
    try:
        args, _ = ask["parse"](entry, arguments, answers[-1])
        answers[-1].update(port=args.port, host=args.host, tls=bool(args.ssl_certfile))
        ask["configure_vllm"](args, answers[-1])
    except ValueError as error:
        answers[-1]["error"] = str(error)
print(json.dumps(answers))
"""
GLM = {"model_type": "chatglm", "architectures": ["ChatGLMModel"], "multi_query_group_num": 2, "hidden_size": 4096}
LONG = "--max-model-len 100000"
# The flags, what the model's config.json has beyond the lab's, and what the engine makes of them.
READINGS = [
    ("", {"torch_dtype": None, "dtype": "bfloat16"}, {"dtype": "float16"}),
    ("--max-model-len 512", {**GLM, "num_attention_heads": 32, "num_key_value_heads": None}, {"kv_heads": 2}),
    (f"{LONG} --enable-prefix-caching", {}, {"chunked": True, "max_batched_tokens": 512}),
    (f"{LONG} --enable-lora", {}, {"chunked": False}),
    (LONG, {"sliding_window": 4096}, {"chunked": False, "sliding_window": 4096}),
    ("--tensor-parallel 2 --por 8123", {}, {"ranks": 2, "heads": 2, "kv_heads": 1, "port": 8123}),
    ("--ssl-certfile c.pem --ssl-keyfile k.pem", {}, {"tls": True}),
    ("--no-such-flag", {}, {"stage": "flags", "error": "unrecognized arguments: --no-such-flag"}),
]


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path / "lab").up(nodes=1, start=False) as lab:
        yield lab


def model_of(node):
    command = node.vars["bi100_service_command"]
    return Path(command[command.index("--model") + 1])


def test_flags_and_models_are_read_as_the_engine_reads_them(lab, tmp_path):
    node, commands = lab["node1"], []
    for number, (flags, config, _) in enumerate(READINGS):
        model = shutil.copytree(model_of(node), tmp_path / f"model{number}")
        merged = json.loads((model / "config.json").read_text()) | config
        (model / "config.json").write_text(json.dumps({k: v for k, v in merged.items() if v is not None}))
        commands.append(["vllm.entrypoints.openai.api_server", "--model", str(model), *flags.split()])
    program = [sys.executable, "-c", ASK_ALL, ask.__file__]
    output = subprocess.check_output(program, input=json.dumps(commands), env=node.environment, text=True)
    for said, (flags, _, expected) in zip(json.loads(output.splitlines()[-1]), READINGS, strict=True):
        found = said | said.get("facts", {}) | said.get("facts", {}).get("shapes", {})
        assert {key: found.get(key) for key in expected} == expected, (flags, said)


def test_a_config_file_is_probed_and_a_bad_edit_of_it_is_rolled_back(lab):
    node = lab["node1"]
    port, config = node.port, node.folder / "home/serve.yaml"
    flags = {
        "host": "127.0.0.2",
        "port": port,
        "dtype": "float32",
        "max-model-len": 2048,
        "swap-space": 0,
        "max-num-batched-tokens": 64,
        "max-num-seqs": 8,
        "enable-chunked-prefill": "true",
        "guided-decoding-backend": "lm-format-enforcer",
    }
    config.write_text(yaml.safe_dump(flags))
    command = f"{sys.executable} -m vllm.scripts serve {model_of(node)} --config serve.yaml --enforce-eager"
    command += " --disable-frontend-multiprocessing"
    configure(lab, **LEAN, bi100_service_command=command)
    served = play("site", lab.inventory).passed().nodes["node1"]
    assert (served["outcome"], served["prefill"]["path"]) == ("upgraded", "fallback")
    state = node.folder / "state/servers/node1"
    probed = json.loads((state / "probe.json").read_text())["shapes"]
    assert (probed["dtype"], probed["max_batched_tokens"]) == ("float32", 64)
    launch = json.loads((state / "running.json").read_text())["launch"]
    assert (launch["address"], launch["port"]) == ("127.0.0.2", port)

    (node.site / "vllm/scripts.py").rename(aside := node.folder / "scripts.py")  # so that asking again would fail
    assert not play("plan", lab.inventory).passed().nodes["node1"]["plan"]["pending"]
    aside.rename(node.site / "vllm/scripts.py")

    config.write_text(yaml.safe_dump(flags | {"load-format": "pt"}))
    failed = play("site", lab.inventory).failed().nodes["node1"]
    assert (failed["plan"]["reasons"], failed["outcome"]) == (["its settings change"], "rolled_back")
    assert "Cannot find any model weights" in failed["message"]
    assert "load-format" in config.read_text()


def test_a_wrapper_is_started_to_see_its_command_and_an_edit_of_it_restarts(lab):
    node = lab["node1"]
    wrapper = node.folder / "home/start.sh"
    wrapper.write_text(f"#!/bin/sh\nTYPE=float32\n{' '.join(node.vars['bi100_service_command'])} --dtype $TYPE\n")
    wrapper.chmod(0o755)
    configure(lab, **LEAN, bi100_service_command="./start.sh")
    assert play("site", lab.inventory).passed().nodes["node1"]["prefill"]["path"] == "fallback"
    assert json.loads((node.folder / "state/servers/node1/probe.json").read_text())["shapes"]["dtype"] == "float32"
    assert not play("plan", lab.inventory).passed().nodes["node1"]["plan"]["pending"]

    wrapper.write_text("#!/bin/sh\necho no such model; exit 1\n")
    failed = play("site", lab.inventory).failed().nodes["node1"]
    assert failed["outcome"] == "failed"
    assert "no such model" in failed["message"]
    copy = failed["message"].partition("can't bring it back. Its old contents are in ")[2].split()[0].rstrip(".")
    assert "TYPE=float32" in Path(copy).read_text()
