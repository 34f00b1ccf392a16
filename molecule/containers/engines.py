"""Holds both engines from the scenario's `create` to its `destroy`: `up` or `down`, with BI100_LAB as its folder.

The inventory's one host has podman, and its container `site` is its server. Docker has two nodes that run from an
image: they are in fleet.json, and docker.json has the variables to bake with. tests/containers tries both ways with
both engines, on a stand-in server.
"""

import json
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

from lab import containers, image, processes, system

FOLDER = Path(os.environ["BI100_LAB"])
MARKER = "BI100_LAB_ENGINES"
LIFETIME = 3600  # seconds, should nobody call `down`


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
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    signal.alarm(LIFETIME)
    with containers.docker() as docker, containers.podman() as podman:
        ports: list[int] = []
        for _ in range(3):
            ports.append(processes.free_port(ports))
        write_fleet(variables(docker), ports[1:])
        podman.start("site", image.command(ports[0]), "--restart=always")
        processes.wait_until(lambda: processes.accepts(ports[0]), "the server", 600)
        host = {**variables(podman), "bi100_container": "site", "bi100_report_dir": str(FOLDER / "reports")}
        write_inventory(FOLDER / "draft.json", {"podman": host})
        (FOLDER / "draft.json").replace(FOLDER / "inventory.json")
        signal.pause()


def up() -> None:
    system.require(containers.why_not())
    FOLDER.mkdir(parents=True)
    log = FOLDER / "engines.log"
    holder = system.spawn(log, "setsid", "env", f"{MARKER}={FOLDER}", sys.executable, __file__, "hold")
    (FOLDER / "holder").write_text(str(holder.pid))
    processes.wait_until(lambda: system.alive(holder, log) and (FOLDER / "inventory.json").exists(), "the engines", 900)


def down() -> None:
    pid = int((FOLDER / "holder").read_text()) if (FOLDER / "holder").exists() else 0
    if pid in processes.with_variable(MARKER, str(FOLDER)):
        os.kill(pid, signal.SIGTERM)
        processes.wait_until(lambda: pid not in processes.with_variable(MARKER, str(FOLDER)), "the engines to end", 300)
    shutil.rmtree(FOLDER, ignore_errors=True)


if __name__ == "__main__":
    {"up": up, "hold": hold, "down": down}[sys.argv[1]]()
