"""Holds both engines from the scenario's `create` to its `destroy`: `up` or `down`, with BI100_LAB as its folder.

The inventory has one host an engine, whose container `site` is its server. Each host's `fleet` is another inventory,
of two nodes that run from an image.
"""

import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lab import containers, image, processes, system

FOLDER = Path(os.environ["BI100_LAB"])
MARKER = "BI100_LAB_ENGINES"
LIFETIME = 3600  # seconds, should nobody call `down`


def write_inventory(path: Path, hosts: dict[str, Any]) -> None:
    path.write_text(json.dumps({"inference": {"hosts": hosts}}))


def host_for(engine: containers.Engine, ports: list[int]) -> dict[str, Any]:
    folder = FOLDER / engine.name
    folder.mkdir()
    for _ in range(3):
        ports.append(processes.free_port(ports))
    common = {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "bi100_container_engine": str(engine.client(folder)),
        "bi100_state_dir": str(folder / "state"),
        "bi100_min_serving": 0,
        "bi100_prefill_policy": "fallback",
        "bi100_prefill_kernels": ["safe"],
    }
    declared = {"bi100_container_cards": "none", "bi100_container_volumes": [image.VOLUME], "bi100_api_key": "lab-key"}
    nodes = {
        name: {**common, **declared, "bi100_container": name, "bi100_service_command": image.command(port)}
        for name, port in zip(("node1", "node2"), ports[-2:], strict=True)
    }
    write_inventory(folder / "fleet.json", nodes)
    engine.start("site", image.command(ports[-3]), "--restart=always")
    return {**common, "bi100_container": "site", "bi100_report_dir": str(FOLDER / "reports"), "fleet": str(folder)}


def hold() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    signal.alarm(LIFETIME)
    with ExitStack() as stack:
        ports: list[int] = []
        engines = [stack.enter_context(start()) for start in (containers.docker, containers.podman)]
        hosts = {engine.name: host_for(engine, ports) for engine in engines}
        processes.wait_until(lambda: all(map(processes.accepts, ports[::3])), "the servers", 600)
        write_inventory(FOLDER / "draft.json", hosts)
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
