"""How the folders beside this file were made. It runs against the checkout of release ec784d6; see README.md."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from lab import containers, haproxy, image, models, processes
from lab.fleet import SHAPES, Lab
from tests.support import playbook, toy

OUT, TOP = Path(__file__).resolve().parent, Path("/srv/fleet")
PYTHON, REPORTS = f"{TOP}/venv/bin/python", TOP / "reports"
BOOT_ID = "00000000-0000-4000-8000-000000000001"
SOURCES = {f"vllm/{path.name}": path.read_bytes() for path in (OUT / "stand_in").glob("*.py")}
# Holds a module just before it commits the manifest, for as long as the file `held` exists.
HOLD = f"""
import os, sys, time
def hold(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("manifest.json"):
        open("{TOP}/held", "w").close()
        while os.path.exists("{TOP}/held"):
            time.sleep(0.1)
sys.addaudithook(hold)
"""


def keep(source, name, without=()):
    """Copy a folder without its logs, and with a fixed boot id in place of this machine's."""
    shutil.rmtree(OUT / name, ignore_errors=True)
    shutil.copytree(source, OUT / name, ignore=shutil.ignore_patterns("__pycache__", "server.log*", *without))
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    for path in filter(Path.is_file, (OUT / name).rglob("*")):
        path.write_bytes(path.read_bytes().replace(boot_id, BOOT_ID.encode()))
        path.chmod(0o644)


def inventory(folder, **hosts):
    common = {"ansible_connection": "local", "ansible_python_interpreter": PYTHON}
    group = {"hosts": {name: {**common, **variables} for name, variables in hosts.items()}}
    (folder / "inventory.json").write_text(json.dumps({"inference": group}, indent=2) + "\n")
    return folder / "inventory.json"


def play(name, hosts, **variables):
    return playbook.play(name, hosts, bi100_report_dir=REPORTS, **variables)


@contextmanager
def running_until(path, hosts, **variables):
    process = playbook.start("site", hosts, bi100_report_dir=REPORTS, **variables)
    processes.wait_until(path.exists, str(path), 300)
    yield
    output = process.communicate()[0]
    assert not process.returncode, output


def host():
    shutil.copytree(models.tiny(SHAPES["cpu"]), TOP / "model")
    with Lab(TOP / "host").up(nodes=1, model=str(TOP / "model"), python=PYTHON) as lab:
        node = lab["node1"]
        with haproxy.haproxy({"node1": node.port}) as balancer:
            for more in (
                {"policy": "fallback", "kernels": ["safe"]},
                {"policy": "triton", "kernels": ["triton_release"]},
            ):
                node.vars.update({f"bi100_prefill_{name}": value for name, value in more.items()})
                lab.save()
                play("site", lab.inventory, bi100_haproxy_socket=balancer.socket).passed()
        play("audit", lab.inventory, bi100_metrics_file=REPORTS / "fleet.prom").passed()
        keep(node.folder / "state", "host/state")
        keep(REPORTS, "host/reports", without=["*.html"])
        shutil.copy(lab.inventory, OUT / "host")
    documents = "".join(path.read_text() for path in (OUT / "host/state").rglob("*.json"))
    for path in (OUT / "host/state/objects").iterdir():
        if f'"patches": "{path.name}"' not in documents:  # an original, which is vLLM's source
            path.unlink()


def toy_host():
    folder = TOP / "toy"
    toy.write(folder / "site", toy.release("1.0", {**toy.FILES, **SOURCES}))
    variables = {
        "bi100_python": PYTHON,
        "bi100_env": {"PYTHONPATH": f"{folder}/site"},
        "bi100_state_dir": f"{folder}/state",
        "bi100_service_command": [PYTHON, "-m", "vllm.server", "--port", "8000"],
        "bi100_service_take_over": True,
        "bi100_api_key": "made-up-key",
        "bi100_patches": [],
        "bi100_patch_dirs": [f"{TOP}/patches"],
        "bi100_run_timeout": 5,
    }
    found = subprocess.Popen(variables["bi100_service_command"], cwd="/", env=variables["bi100_env"])
    processes.wait_until(lambda: processes.accepts(8000), "the stand-in")

    def hosts(**more):
        return inventory(folder, node1={**variables, **more})

    def snapshot(name):
        keep(folder, name)
        keep(REPORTS, f"{name}/reports", without=["*.html", "2*.json"])

    with haproxy.haproxy({"node1": 8000}) as balancer:
        balanced = {"bi100_haproxy_socket": balancer.socket}
        play("site", hosts(toy_limit=2), **balanced).passed()
        found.wait()
        with (folder / "site" / toy.CORE).open("a") as file:
            file.write("EDITED = True\n")
        variables["bi100_service_env"] = {"TOY_MOOD": "second"}
        play("site", hosts(toy_limit=3), bi100_force=True, **balanced).passed()
        play("audit", hosts(toy_limit=3)).passed()
        snapshot("settled")

        toy.write(
            TOP / "hold", {"sitecustomize.py": HOLD, "python": f'#!/bin/sh\nPYTHONPATH={TOP}/hold exec {PYTHON} "$@"\n'}
        )
        (TOP / "hold/python").chmod(0o755)
        with running_until(
            TOP / "held", hosts(toy_limit=4), ansible_python_interpreter=TOP / "hold/python", **balanced
        ):
            snapshot("interrupted")
            (TOP / "held").unlink()

    # A kernel hangs, and after it so does the card check, on a torch that never returns.
    trying = folder / "state/servers/node1/trying.json"
    process = playbook.start("site", hosts(toy_limit=99), bi100_report_dir=REPORTS, bi100_card_timeout=5)
    processes.wait_until(trying.exists, "the probe", 300)
    snapshot("probing")
    (folder / "site/torch.py").write_text("import time\n\n\ndef __getattr__(name):\n    time.sleep(60)\n")
    process.communicate()
    (folder / "site/torch.py").unlink()
    snapshot("wedged")


def container():
    folder = TOP / "container"
    toy.write(folder / "site", toy.release("1.0", {**toy.FILES, **SOURCES}))
    packages = f"{TOP}/venv/lib/python3.11/site-packages:{image.PACKAGES}:ro"

    def command(port):
        return [image.PYTHON, "-m", "vllm.server", "--port", str(port)]

    with containers.podman() as engine:
        engine.run("create", "--name=draft", f"--env=PYTHONPATH=/opt/toy:{image.PACKAGES}", image.NAME, "true")
        engine.run("cp", folder / "site", "draft:/opt/toy")
        engine.run("commit", "draft", "localhost/toy:base")
        for name, words in (("whole", command(8001)), ("exec", ["sleep", "3600"])):
            options = ["--detach", f"--name={name}", "--network=host", "--stop-timeout=0", f"--volume={packages}"]
            engine.run("run", *options, "localhost/toy:base", *words)
        processes.wait_until(lambda: processes.accepts(8001), "the stand-in")
        common = {
            "bi100_container_engine": str(engine.client(TOP)),
            "bi100_state_dir": f"{folder}/state",
            "bi100_patches": [],
            "bi100_patch_dirs": [f"{TOP}/patches"],
            "bi100_stop_timeout": 5,
        }
        own = {
            "whole": {},
            "exec": {"bi100_service_command": command(8002)},
            "image": {
                "bi100_service_command": command(8003),
                "bi100_container_cards": "none",
                "bi100_container_volumes": [packages],
            },
        }
        for limit in (2, 3):
            tag = f"localhost/toy:limit-{limit}"
            baking = inventory(folder, baker={**common, "toy_limit": limit})
            play("bake", baking, bi100_bake_base="localhost/toy:base", bi100_bake_tag=tag).passed()
            own["image"]["bi100_container_image"] = tag
            hosts = {name: {**common, "toy_limit": limit, "bi100_container": name, **own[name]} for name in own}
            play("site", inventory(folder, **hosts), bi100_waves=[3]).passed()
        shutil.rmtree(folder / "site")
        engine.run("cp", "exec:/opt/toy", folder / "site")
        engine.run("cp", "image:/var/lib/bi100", folder / "baked")
        keep(folder, "container")


if __name__ == "__main__":
    os.chdir(playbook.ROOT)
    socket.sethostname("controller")
    TOP.mkdir()
    (TOP / "venv").symlink_to(sys.prefix)
    shutil.copytree(OUT / "patches", TOP / "patches")
    {"host": host, "toy": toy_host, "container": container}[sys.argv[1]]()
