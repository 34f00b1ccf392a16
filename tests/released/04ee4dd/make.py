"""How the folders beside this file were made. It runs against the checkout of release 04ee4dd; see README.md."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from lab import containers, haproxy, image, kubernetes, models, processes, system
from lab.fleet import SHAPES, Lab
from tests.support import playbook, toy, toy_fleet

OUT, TOP = Path(__file__).resolve().parent, Path("/srv/fleet")
PYTHON, PAIR, PORTS = f"{TOP}/venv/bin/python", TOP / "pair", {"a": 8001, "b": 8002}
LOCAL = {"ansible_connection": "local", "ansible_python_interpreter": PYTHON}
TOY = {"bi100_patches": [], "bi100_patch_dirs": [f"{TOP}/patches"]}
BOOT_ID = b"00000000-0000-4000-8000-000000000001"
LEFT_OUT = ("*.pyc", "*.log*", "*.html", "*.pid", ".lock")
HAPROXY = """\
global
    stats socket {folder}/{name}.sock level admin
    maxconn 64
    nbthread 1
defaults
    mode http
    timeout connect 5s
    timeout client 300s
    timeout server 300s
    timeout check 30s
listen inference
    bind 127.0.0.1:{port}
    option httpchk GET /health
    default-server check inter 500ms rise 1
    server a 127.0.0.1:8001 weight 2
    server b 127.0.0.1:8002
"""
NGINX = """\
pid nginx.pid;
error_log nginx.log;
events {}
http {
    access_log off;
    include upstream.conf;
    server {
        listen 127.0.0.1:8082;
        location / { proxy_pass http://inference; }
    }
}
"""
UPSTREAM = "upstream inference {\n    server 127.0.0.1:8001;\n    server 127.0.0.1:8002;  # the spare\n}\n"
ENTRY = """\
import argparse, signal, sys
parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
for flag in ("--host", "--ssl-certfile"):
    parser.add_argument(flag)
parser.parse_args()
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
import vllm.server
"""


def files(folder):
    """What the folder holds, without its logs, and with a made-up boot id and path of the checkout."""
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    kept = {path: data for path, data in toy.contents(folder).items() if not any(map(Path(path).match, LEFT_OUT))}
    return {
        path: data.replace(boot_id, BOOT_ID).replace(bytes(playbook.ROOT), b"/srv/checkout")
        for path, data in kept.items()
    }


def keep(name, contents):
    shutil.rmtree(OUT / name, ignore_errors=True)
    toy.write(OUT / name, contents)


def inventory(folder, hosts, **common):
    document = {"inference": {"vars": {**LOCAL, **common}, "hosts": hosts}}
    return toy.write(folder, {"inventory.json": json.dumps(document, indent=2, default=str)}) / "inventory.json"


def kill_when(done, process):
    processes.wait_until(lambda: done() or process.poll() is not None, "the moment to kill the run", 600)
    assert process.poll() is None, process.stdout.read()
    processes.kill(lambda: processes.with_argument(process.args[2]))


def host():
    shutil.copytree(models.tiny(SHAPES["cpu"]), TOP / "model")
    with Lab(TOP / "host").up(nodes=1, model=str(TOP / "model"), python=PYTHON, cache_flags=()) as lab:
        lab["node1"].vars.update(bi100_prefill_policy="fallback", bi100_prefill_kernels=["safe"])
        lab["node1"].vars["bi100_service_command"] += ["--enable-prefix-caching"]
        lab.save()
        for name in ("site", "audit", "history"):
            playbook.play(name, lab.inventory).passed()
        state = files(lab["node1"].folder / "state")
        documents = b"".join(data for path, data in state.items() if path.endswith(".json")).decode()
        for path in [path for path in state if path.startswith("objects/")]:
            if f'"patches": "{Path(path).name}"' not in documents:  # an original, which is vLLM's source
                del state[path]
        keep("host", {"inventory.json": lab.inventory.read_bytes()})
        keep("host/state", state)
        keep("host/reports", files(lab.folder / "reports"))


def pair():
    toy.write(PAIR, {"nginx.conf": NGINX, "upstream.conf": UPSTREAM})
    nginx = ["nginx", "-p", str(PAIR), "-c", f"{PAIR}/nginx.conf"]
    subprocess.run(nginx, check=True)
    first, second = (haproxy.Balancer(8080 + at, PAIR / f"{name}.sock") for at, name in enumerate(("first", "second")))
    for each in (first, second):
        config = each.socket.with_suffix(".cfg")
        config.write_text(HAPROXY.format(folder=PAIR, name=config.stem, port=each.port))
        subprocess.run(["haproxy", "-D", "-f", config], check=True)
    hosts = {}
    for name, port in PORTS.items():
        site = toy.write(PAIR / name / "site", toy.release("1.0", toy_fleet.FILES))
        command, env = [PYTHON, "-m", "vllm.server", "--port", str(port)], {"PYTHONPATH": str(site)}
        system.run("env", "-i", "-C/", f"PYTHONPATH={site}", "sh", "-c", 'setsid "$@" >/dev/null 2>&1 &', "-", *command)
        hosts[name] = {
            "bi100_env": env,
            "bi100_state_dir": PAIR / name / "state",
            "bi100_service_command": command,
            "bi100_nginx_server": f"127.0.0.1:{port}",
        }
    processes.wait_until(lambda: all(map(processes.accepts, PORTS.values())), "the stand-ins")

    def release(number):
        return inventory(
            PAIR,
            hosts,
            **TOY,
            toy_limit=number + 1,
            bi100_python=PYTHON,
            bi100_service_env={"TOY_RELEASE": f"r{number}"},
            bi100_service_take_over=True,
            bi100_haproxy_socket=[first.socket, second.socket],
            bi100_nginx_upstream_file=PAIR / "upstream.conf",
            bi100_nginx_command=" ".join(nginx),
        )

    def keep_changes(name):
        now = files(PAIR)
        assert not [path for path in settled.keys() - now.keys() if path.endswith(".json")]
        keep(name, {path: data for path, data in now.items() if settled.get(path) != data})

    for name, number in (("site", 1), ("site", 2), ("audit", 2), ("history", 2)):
        playbook.play(name, release(number)).passed()
    settled = files(PAIR)
    keep("settled", settled)

    second.ask("set server inference/b state drain")  # so that the balancers' states differ
    playbook.play("maintenance", release(2), "--limit=b", bi100_maintenance_reason="a new fan").passed()
    keep_changes("maintenance")
    playbook.play("maintenance", release(2), "--limit=b", bi100_maintenance=False).passed()
    second.ask("set server inference/b state ready")

    def lowered():
        return all(each.servers()["a"]["uweight"] == "10" for each in (first, second))

    kill_when(lowered, playbook.start("site", release(3), bi100_soak=600, bi100_canary_weights=[10]))
    keep_changes("soaking")


def cluster():
    folder, base, baked = TOP / "cluster", "localhost/toy:base", "localhost/toy:baked"
    sources = {**toy_fleet.FILES, "vllm/entrypoints/openai/api_server.py": ENTRY.encode()}
    toy.write(folder / "site", toy.release("1.0", sources))
    with containers.podman() as engine:
        engine.run("create", "--name=draft", f"--env=PYTHONPATH=/opt/toy:{image.PACKAGES}", image.NAME, "true")
        engine.run("cp", folder / "site", "draft:/opt/toy")
        engine.run("commit", "draft", base)
        baker = {**TOY, "toy_limit": 2, "bi100_state_dir": folder / "state", "bi100_container_engine": "podman"}
        hosts = inventory(folder, {"baker": {**baker, "bi100_bake_base": base, "bi100_bake_tag": baked}})
        playbook.play("bake", hosts, bi100_container_engine=engine.client(TOP)).passed()
        labels = engine.run("image", "inspect", "--format={{json .Labels}}", baked)
        with kubernetes.cluster(engine, cards=3) as made:
            deployment, service = kubernetes.site("llm", 30080, image=base, args=["--port", "8000"])
            (volume,) = deployment["spec"]["template"]["spec"]["volumes"]
            volume["hostPath"]["path"] = f"{TOP}/venv/lib/python3.11/site-packages"
            made.apply(deployment, service)
            made.kubectl("rollout", "status", "deployment/llm", "--timeout=600s")
            wanted = {"kubectl": made.client, "kubeconfig": made.kubeconfig, "deployment": "llm", "image": baked}
            settings = {f"bi100_kubernetes_{name}": value for name, value in {**wanted, "settle": 1}.items()}
            kill_when(
                lambda: baked in made.kubectl("get", "pods", "-lapp=llm", "-ojson"),
                playbook.start("kubernetes", hosts, **settings),
            )
            kept = {"held.json": made.kubectl("get", "deployment/llm", "-ojson"), "labels.json": labels}
            playbook.play("kubernetes", hosts, **settings).passed()
            kept["done.json"] = made.kubectl("get", "deployment/llm", "-ojson")
            pod = engine.run("ps", "--quiet", f"--filter=ancestor={baked}").split()[0]
            for command in ("status", "answers"):
                kept[f"{command}.json"] = engine.run("exec", pod, "bi100", command)
            engine.run("cp", f"{pod}:/var/lib/bi100", folder / "baked")
            keep("cluster", {**kept, "report.json": files(folder / "reports")["latest.json"]})
            keep("cluster/baked", files(folder / "baked"))


if __name__ == "__main__":
    os.chdir(playbook.ROOT)
    socket.sethostname("controller")
    TOP.mkdir()
    (TOP / "venv").symlink_to(sys.prefix)
    shutil.copytree(OUT.with_name("format1") / "patches", TOP / "patches")
    {"host": host, "pair": pair, "cluster": cluster}[sys.argv[1]]()
