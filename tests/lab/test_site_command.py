"""A site's command becomes a node's, and a node's patches and scripts leave the checkout's packages alone."""

import shlex
import subprocess
import sysconfig
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.machine import Context, Interpreter, Machine
from ansible_collections.bi100.fleet.plugins.module_utils._patching import installs

from lab.fleet import Lab
from lab.site_command import SiteCommand
from tests.support.toy import contents, wheel

SERVER = "python3 -m vllm.entrypoints.openai.api_server"
ON_A_NODE = "/n/usr/local/bin/python3 -m vllm.entrypoints.openai.api_server --model /tiny --port 9"


def on_a_node(text):
    site = SiteCommand.read(shlex.split(text))
    return shlex.join(site.for_node(Path("/n"), "/tiny", 9, site.ranks, context=2048, chunk=64))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            f"{SERVER} --model /model -tp 4 --max-model-len 262144 --max-num-seqs 1 --enable-chunked-prefill --own a",
            f"{ON_A_NODE} --max-model-len 2048 --max-num-batched-tokens 64 --tensor-parallel-size 4 "
            "--max-num-seqs 1 --enable-chunked-prefill --own a",
        ),
        (
            f"A=1 /usr/bin/{SERVER} --host=10.0.0.1 --port=80 --max_model_len=512 --enable-chunked-prefill False",
            f"{ON_A_NODE} --max-model-len 512 --max-num-batched-tokens 512 --enable-chunked-prefill False",
        ),
        (
            "'python3.10 -X faulthandler -m vllm.scripts serve /model --enable-chunked-prefill'",
            "/n/usr/local/bin/python3 -X faulthandler -m vllm.scripts serve /tiny --port 9 --max-model-len 2048 "
            "--max-num-batched-tokens 256 --enable-chunked-prefill",
        ),
        (
            "vllm serve /model --max_num_seqs=2 --chat-template '{{ a }}. b'",
            "/n/usr/local/corex/bin/vllm serve /tiny --port 9 --max-model-len 2048 --max-num-batched-tokens 2048 "
            "--max_num_seqs=2 --chat-template '{{ a }}. b'",
        ),
    ],
)
def test_only_the_place_and_the_sizes_change(given, expected):
    assert on_a_node(given) == expected


def test_a_file_is_found_from_the_nodes_folder(tmp_path, monkeypatch):
    (tmp_path / "chat.jinja").touch()
    monkeypatch.chdir(tmp_path)
    assert on_a_node(f"{SERVER} --chat-template chat.jinja").endswith(f" {tmp_path}/chat.jinja")
    assert on_a_node(f"{SERVER} --chat-template=chat.jinja").endswith(f"={tmp_path}/chat.jinja")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("bash start.sh", "starts with bash"),
        ("A=1", "no program"),
        ("python3 -V", "neither `-m MODULE`"),
        ("vllm serve --port 80 /model", "right after `serve`"),
        (f"{SERVER} -tp four", "invalid int value"),
    ],
)
def test_a_command_that_is_no_server_is_refused(given, cause):
    with pytest.raises(ValueError, match=cause):
        on_a_node(given)


def test_a_package_that_a_patch_would_touch_becomes_the_nodes_own(tmp_path):
    with Lab(tmp_path).up(nodes=1, start=False) as lab:
        node = lab["node1"]
        python = node.vars["bi100_python"]
        subprocess.run([python, "-c", "import einops"], env=node.environment, check=True)
        assert not (node.site / "einops").exists()

        interpreter = Interpreter(python, Context(node.environment, dir=str(tmp_path)))
        install = installs.locate(Machine(), interpreter, {"einops": ("einops", [])})["einops"]
        assert Path(install.root) == (node.site / "einops").resolve()
        assert Path(install.info).parent == node.site.resolve()
        assert contents(node.site / "einops") == contents(Path(sysconfig.get_path("purelib"), "einops"))


def test_a_sites_node_has_its_variables_and_a_pip_of_its_own(tmp_path):
    command = shlex.split(f"OURS=1 PYTHONPATH=/usr/local/corex {SERVER}")
    wheel(tmp_path, "9.0", {"einops/__init__.py": b""}, "einops")
    shared = contents(Path(sysconfig.get_path("purelib"), "einops"))
    with Lab(tmp_path).up(nodes=1, start=False, command=command) as lab:
        node = lab["node1"]
        assert (node.environment["OURS"], node.environment["PYTHONPATH"]) == ("1", str(node.site))
        assert (node.site / "transformers/__init__.py").is_file()
        pip = ["pip", "install", "--no-index", "--find-links", tmp_path, "einops==9.0"]
        subprocess.run(pip, env=node.environment, check=True)
        assert (node.site / "einops-9.0.dist-info").is_dir()
    assert contents(Path(sysconfig.get_path("purelib"), "einops")) == shared
