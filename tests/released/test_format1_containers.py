"""Containers as release ec784d6 left them, opened by today's playbooks."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from lab import containers, image, processes
from tests.support.playbook import play

FROZEN = Path(__file__).with_name("format1")


@pytest.fixture
def podman(network):
    if reason := containers.why_not_podman():
        pytest.skip(reason)
    with containers.podman() as engine, network():
        yield engine


def test_each_kind_of_container_has_its_files_and_those_patched_in_place_can_go_back(podman, tmp_path):
    state = shutil.copytree(FROZEN / "container/state", tmp_path / "state")
    hosts = json.loads((FROZEN / "container/inventory.json").read_text())["inference"]["hosts"]
    podman.run("create", "--name=draft", "--env=PYTHONPATH=/opt/toy", image.NAME, "true")
    podman.run("cp", FROZEN / "container/site", "draft:/opt/toy")
    podman.run("commit", "draft", "localhost/toy:patched")
    podman.run("cp", FROZEN / "container/baked", "draft:/var/lib/bi100")
    podman.run("commit", "draft", hosts["image"]["bi100_container_image"])
    for name, command in (("whole", [image.PYTHON, "-m", "vllm.server", "--port", "8001"]), ("exec", ["sleep", "600"])):
        podman.start(name, command, "--stop-timeout=0", tag="localhost/toy:patched")
        manifest = json.loads((state / f"containers/{name}/manifest.json").read_text())
        made = podman.run("inspect", "--format={{.Id}}", name).strip()  # no engine lets one choose an id
        for path in state.rglob("*.json"):
            path.write_text(path.read_text().replace(manifest["machine"], made))
    processes.wait_until(lambda: processes.accepts(8001), "the stand-in")
    inventory = Path(shutil.copy(FROZEN / "container/inventory.json", tmp_path))
    here = {
        "ansible_python_interpreter": sys.executable,
        "bi100_container_engine": podman.client(tmp_path),
        "bi100_container_volumes": [],
        "bi100_patch_dirs": [FROZEN / "patches"],
        "bi100_state_dir": state,
    }

    planned = play("plan", inventory, **here).passed().nodes
    generation = manifest["installs"]["/opt/toy/vllm"]["generation"]
    assert {name: (node["generation"], node["plan"]["files"]) for name, node in planned.items()} == dict.fromkeys(
        hosts, (generation, [])
    )

    undo = json.loads((state / "containers/exec/servers/exec/releases.json").read_text())["undo"]["generation"]
    back = play("rollback", inventory, "--check", "--limit=whole,exec", **here, bi100_rollback_to=undo).passed().nodes
    assert [back[name]["plan"]["generation"] for name in ("whole", "exec")] == [undo] * 2 != [generation] * 2
