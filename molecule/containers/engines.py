"""Holds both engines from the scenario's `create` to its `destroy`: `up` or `down`, with BI100_LAB as its folder.

The inventory's one host has podman, and its container `site` is its server. Docker has two nodes that run from an
image: they are in fleet.json, and docker.json has the variables to bake with. tests/containers tries both ways with
both engines, on a stand-in server.
"""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from lab import containers, holder, image, processes

FOLDER = Path(os.environ["BI100_LAB"])


def write_inventory(path: Path, hosts: dict[str, Any]) -> None:
    path.write_text(json.dumps({"inference": {"hosts": hosts}}))


def variables(engine: containers.Engine) -> dict[str, Any]:
    folder = FOLDER / engine.name
    folder.mkdir()
    return {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "bi100_container_engine": str(engine.client(folder)),
        "bi100_state_dir": str(folder / "state"),
        "bi100_min_serving": 0,
        "bi100_prefill_policy": "fallback",
        "bi100_prefill_kernels": ["safe"],
    }


def write_fleet(common: dict[str, Any], ports: list[int]) -> None:
    declared = {"bi100_container_cards": "none", "bi100_container_volumes": [image.VOLUME], "bi100_api_key": "lab-key"}
    nodes = {
        name: {**common, **declared, "bi100_container": name, "bi100_service_command": image.command(port)}
        for name, port in zip(("node1", "node2"), ports, strict=True)
    }
    write_inventory(FOLDER / "fleet.json", nodes)
    (FOLDER / "docker.json").write_text(json.dumps(common))


def hold() -> None:
    with containers.docker() as docker, containers.podman() as podman:
        ports: list[int] = []
        for _ in range(3):
            ports.append(processes.free_port())
        write_fleet(variables(docker), ports[1:])
        podman.start("site", image.command(ports[0]), "--restart=always")
        processes.wait_until(lambda: processes.accepts(ports[0]), "the server", 600)
        host = {**variables(podman), "bi100_container": "site", "bi100_report_dir": str(FOLDER / "reports")}
        write_inventory(FOLDER / "draft.json", {"podman": host})
        (FOLDER / "draft.json").replace(FOLDER / "inventory.json")
        signal.pause()


if __name__ == "__main__":
    holder.main(FOLDER, hold, "inventory.json", containers.why_not)
