"""The program `bi100` in a baked image, under a plain `run` and under Compose.

One test has the real vLLM. The others have the toy package, whose server and kernel check are stand-ins.
"""

import json
import os
import re
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from ansible_collections.bi100.fleet.plugins.module_utils._base.names import RUNTIME
from ansible_collections.bi100.fleet.plugins.module_utils._places.container.bake import BakeSettings, bake
from ansible_collections.bi100.fleet.plugins.module_utils._serving.settings import ServiceSettings
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import program
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.state import NodeReport

from lab import haproxy, image, processes, system
from lab.load import load
from tests.support import toy, toy_fleet
from tests.support.balancers import toy_server

ROOT = Path(__file__).resolve().parents[2]
COMPOSE = ROOT / ".cache/envs/cluster/bin/docker-compose"
BASE, TOY = "localhost/toy:base", "localhost/toy:baked"
SERVER = [image.PYTHON, "-m", "vllm.entrypoints.openai.api_server"]
ENTRY = """\
import argparse, signal, sys
parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
for flag in ("--host", "--ssl-certfile", "--api-key"):
    parser.add_argument(flag)
parser.parse_args()
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
import vllm.server
"""
CHECK = """\
import json, os, sys, time
def say(event, **fields):
    print("BI100", json.dumps({"event": event, **fields}), flush=True)
request = json.load(sys.stdin)
kernel = {"fingerprint": "ab", "kernel": "toy", "family": "triton", "card": "cpu"}
verdict = request["known"].get("ab") or {**kernel, "verdict": "not_tried", "reason": ""}
if request["risky"] and not request["known"]:
    say("begin", **kernel)
    say("run")
    time.sleep(float(os.environ.get("TOY_TAKES", 0)))
    verdict["verdict"] = "ok"
say("verdict", **verdict)
say("done", passed=True, path="fallback", reason="a toy")
"""
PATCH = "package: vllm\ncheck: vllm.check\nfiles: [{src: check.py, dest: vllm/check.py}]\n"
# The path is known only to the wrapper, and the server is its child.
WRAPPER = f'#!/bin/sh\nexport PYTHONPATH=$PYTHONPATH:{image.PACKAGES}\n{" ".join(SERVER)} --port "$1"\n'
DOCKERFILE = f"""\
FROM {image.NAME}
COPY site /toy
COPY start /start
RUN chmod 755 /start
ENV PYTHONPATH=/toy
USER nobody
ENTRYPOINT ["/start"]
"""


def baked(host, base, tag, **settings):
    node = host.node(bake_base=base, bake_tag=tag, **settings)
    read, carried = node.settings.read, program.build(specs.DEFAULTS | host.variables(**settings))
    return bake(read(BakeSettings), read(ServiceSettings), node.selection(), False, carried)[0].generation


class Box:
    """A container, as its platform sees it."""

    def __init__(self, host, name="server"):
        self.host, self.name = host, name

    def client(self, *words, stdin=b""):
        done = subprocess.run([self.host.settings["container_engine"], *words], input=stdin, capture_output=True)
        return done.returncode, (done.stdout + done.stderr).decode()

    def start(self, tag, command, *options):
        self.host.engine.start(self.name, command, "--stop-timeout=0", *options, tag=tag)
        return self

    def serve(self, *options, words=None):
        words = words or ["--entrypoint", "--", str(self.host.port)]
        return self.start(TOY, ["serve", *words], "--entrypoint=bi100", *options)

    def run(self, *words, stdin=b""):
        return self.client("exec", "--interactive", self.name, *words, stdin=stdin)

    def json(self, command, stdin=b""):
        status, output = self.run("bi100", command, stdin=stdin)
        assert status == 0, output
        return json.loads(output)

    def log(self):
        return self.client("logs", self.name)[1]

    def wait_for(self, text):
        def logged():
            running = self.host.inspect(self.name)["State"]["Running"]
            return text in self.log() or (not running and pytest.fail(self.log()))

        processes.wait_until(logged, text, 300)

    def ready(self):
        """Once the server listens, and the gate has ended."""
        up = lambda: processes.accepts(self.host.port) or not self.host.inspect(self.name)["State"]["Running"]  # noqa: E731
        processes.wait_until(up, "the server", 600)
        said = []
        processes.wait_until(
            lambda: said.append(self.run("bi100", "ready")) or not said[-1][1].startswith("waiting"), "the gate", 600
        )
        assert said[-1][1].startswith(("passed", "failed")), self.log()
        return said[-1]

    def ended(self):
        return int(self.host.engine.run("wait", self.name)), self.log()


def only_under(name):
    """For what doesn't depend on the engine."""
    return pytest.mark.parametrize("engine", [name], indirect=True)


@pytest.fixture
def box(host):
    """With the toy's image, which each engine bakes once."""
    if Box(host).client("image", "inspect", TOY)[0]:
        files = {**toy_fleet.FILES, "vllm/entrypoints/openai/api_server.py": ENTRY.encode()}
        toy.write(host.folder / "base/site", toy.release("1.0", files))
        toy.write(host.folder, {"base/start": WRAPPER, "base/Dockerfile": DOCKERFILE})
        toy.write(host.folder / "patches/toy", {"patch.yml": PATCH, "check.py": CHECK})
        host.engine.run("build", "--network=none", "--tag", BASE, host.folder / "base")
        baked(host, BASE, TOY, patches=[], patch_dirs=[str(host.folder / "patches")])
    return Box(host)


@pytest.fixture
def mount(host):
    (host.folder / "runtime").mkdir()
    (host.folder / "runtime").chmod(0o777)
    return host.folder / "runtime"


@only_under("docker")
def test_vllm_probes_passes_fails_on_other_answers_and_stops_without_a_loss(host):
    kernels = {"patches": None, "prefill_policy": "fallback", "prefill_kernels": ["safe"]}
    generation = baked(host, image.NAME, "localhost/site:proving", **kernels)
    command = ["bi100", "serve", "--", *image.command(host.port), "--api-key", "lab-secret"]
    box = Box(host).start("localhost/site:proving", command)
    status, said = box.ready()
    assert status == 0 and "on the path fallback (safe)" in said and "not compared" in said
    assert box.run("cat", "/proc/1/cmdline")[1].split("\0")[:3] == SERVER

    node = box.json("status")
    assert node.keys() - {"state"} <= NodeReport.__annotations__.keys() and "lab-secret" not in json.dumps(node)
    assert (node["generation"], node["patches"]["prefill_dispatch"]["state"]) == (generation, "applied")
    assert [(rank["kernel"], rank["generation"]) for rank in node["prefill"]["ranks"]] == [("safe", generation)]
    assert node["checks"]["prefill_dispatch"]["passed"]
    outcomes = {each["name"]: each["outcome"] for each in node["gate"]}
    assert [outcomes[name] for name in ("evidence", "verdicts", "baseline")] == ["passed", "passed", "not_judged"]

    answers = box.json("answers")
    other = json.loads(json.dumps(answers))
    for token in (token for answer in other["answers"].values() for token in answer):
        token.update(logprob=token["logprob"] - 2, top={text: value - 2 for text, value in token["top"].items()})
    box.json("expect", json.dumps({"peers": {"old": other}}).encode())
    status, said = box.ready()
    assert status == 1 and said.startswith("failed: baseline:") and "BI100_ACCEPT_ANSWERS=true" in said
    assert box.json("expect", json.dumps(answers).encode())["state"] == "failed"  # only the first counts
    assert "bi100: failed: baseline:" in box.log()
    stop_under_pooled_load(box)


def stop_under_pooled_load(box):
    """As with a pod, new connections go elsewhere and old ones stay, and it is stopped whatever its hook returns."""
    with (
        toy_server(box.host.folder) as other,
        haproxy.haproxy({"box": box.host.port, "other": other}, mode="tcp") as door,
    ):
        door.ask("set server inference/other state maint")
        processes.wait_until(lambda: door.servers()["box"]["status"] == "UP", "HAProxy's check")
        asked = {"port": door.port, "pause": 0.1, "key": "lab-secret"}
        with load(**asked, tokens=4, stream=False) as whole, load(**asked, clients=1) as streams:
            processes.wait_until(lambda: min(whole.complete, streams.complete) > 2 or whole.errors, "some answers")
            kept, closed = whole.connections, streams.connections
            door.ask("set server inference/other state ready")
            door.ask("set server inference/box state drain")
            said = box.run("env", "BI100_DRAIN_TIMEOUT=60", "bi100", "idle")
            box.host.remove("server")
            before = whole.complete
            processes.wait_until(lambda: whole.complete > before + 4, "answers from the other server")
    assert (said, whole.errors, streams.errors) == ((0, "No request is open.\n"), [], [])
    assert kept == 2 and closed > 2


def test_a_wrapped_server_is_proved_once_for_each_run_of_its_container(box):
    box.serve("--read-only", f"--tmpfs={RUNTIME}:mode=1777", "--tmpfs=/tmp", "--env=VLLM_RPC_TIMEOUT=7")
    assert box.ready()[0] == 0
    assert box.json("status")["checks"]["toy"]["kernels"][0]["verdict"] == "not_tried"  # since it is risky
    env = box.run("cat", "/proc/1/environ")[1].split("\0")
    assert {"VLLM_ATTENTION_BACKEND=XFORMERS", "VLLM_RPC_TIMEOUT=7"} <= set(env)
    assert not [each for each in env if each.startswith(("LC_CTYPE", "BI100_")) and "_LAB_" not in each]
    assert "SigIgn:\t0000000000000000" in box.run("cat", "/proc/1/status")[1]
    assert box.run("bi100", "ready")[0] == 0 and box.log().count("bi100: passed") == 1

    box.host.engine.run("restart", "server")
    assert box.json("status")["state"] == "waiting"
    assert box.ready()[0] == 0 and box.log().count("bi100: passed") == 2


@only_under("docker")
def test_a_failure_stays_and_another_containers_server_proves_nothing(box):
    box.serve("--env=TOY_FAILS_ON=Hi", "--pid=host")
    status, said = box.ready()
    assert status == 1 and "completions: 1 of 1 requests failed" in said
    assert box.run("bi100", "ready") == (status, said) and box.log().count("bi100: failed") == 1

    # Its own server never listens, on a port where the first one answers.
    never = [image.PYTHON, "-c", "import time; time.sleep(600)", SERVER[2], "--port", str(box.host.port)]
    box.client("exec", "--detach", "--user=root", "server", *never, str(box.host.folder))  # closed to the second's user
    processes.wait_until(lambda: box.run("pgrep", "-f", f"^{image.PYTHON} .*{box.host.folder}$")[0] == 0, "root's")
    second = Box(box.host, "second").start(TOY, ["600"], "--entrypoint=sleep", "--pid=host")
    assert second.run("bi100", "ready") == (1, "waiting: No vLLM or SGLang server runs in this container.\n")
    assert second.json("status")["patches"]["toy"]["state"] == "applied"
    second.client("exec", "--detach", "--user=root", "second", *never)
    processes.wait_until(lambda: "No vLLM" not in second.json("status")["message"], "root's process")
    for command in ("ready", "idle"):
        status, said = second.run("bi100", command)
        assert status == 1 and "can't be examined. Run bi100 as its user, 0." in said
    second.client("exec", "--detach", "second", *never)
    processes.wait_until(lambda: "examined" not in second.json("status")["message"], "its process")
    assert second.run("bi100", "ready") == (1, "waiting: The server is loading.\n")


@only_under("podman")
def test_a_mounted_folder_remembers_a_hang_and_a_reboot(box, mount):
    risky = [f"--volume={mount}:{RUNTIME}", "--env=BI100_PROBE_RISKY_KERNELS=True", "--env=TOY_TAKES=600"]
    box.serve(*risky, "--env=BI100_RUN_TIMEOUT=1").wait_for("toy hung")
    box.host.remove("server")
    box.serve(*risky, "--env=BI100_RUN_TIMEOUT=900").wait_for("toy hung")  # which it would wait out, if it tried
    box.host.remove("server")

    (mount / "verdicts/ab.json").unlink()
    trying = mount / "probing/trying.json"
    box.serve(*risky, "--env=BI100_RUN_TIMEOUT=900")
    processes.wait_until(trying.exists, "the kernel", 300)
    assert box.run("bi100", "ready") == (1, "waiting: `bi100 serve` is checking the cards and probing the kernels.\n")
    box.host.engine.run("kill", "--signal=TERM", "server")
    assert box.ended()[0] == 143
    trying.write_text(json.dumps({**json.loads(trying.read_text()), "boot_id": "an earlier one"}))
    box.host.engine.run("start", "server")
    box.wait_for("toy hung")
    assert "went down during its probe" in (mount / "verdicts/ab.json").read_text()


@only_under("docker")
@pytest.mark.parametrize(
    ("options", "words", "message"),
    [
        (["--volume=/etc/hostname:/toy/vllm/check.py:ro"], None, "changed since the image was baked: vllm/check.py"),
        (["--read-only"], None, f"Mount a folder at {RUNTIME}"),
        (["--env=BI100_PROBE_BUDGET=long"], None, "BI100_PROBE_BUDGET must be a number"),
        ([], ["--", "sh", "-c", "exit 3"], "sh ended with status 3 before it started vLLM"),
        ([], ["--", *SERVER, "--api-key=lab-secret"], "The card check failed"),  # without the wrapper, it has no torch
    ],
)
def test_serve_refuses_by_name(box, options, words, message):
    status, log = box.serve(*options, words=words).ended()
    assert status == 1 and message in log and "\nTraceback" not in log and "lab-secret" not in log


@only_under("podman")
def test_the_piped_program_asks_a_container_that_was_never_baked(box):
    box.start(BASE, [str(box.host.port)], "--read-only")
    processes.wait_until(lambda: processes.accepts(box.host.port), "the server")
    status, said = box.run(image.PYTHON, "-IS", "-c", program.PIPED, "answers", stdin=program.build(specs.DEFAULTS))
    assert status == 0 and "no known engine" in json.loads(said)["reason"]


@contextmanager
def compose(host, document):
    """Gives the command. Under podman, Compose talks to its Docker-compatible service."""
    (host.folder / "compose.yml").write_text(json.dumps(document))
    env = {"DOCKER_CONFIG": str(host.folder / "client"), **host.engine.environment}
    words, service = [COMPOSE, "--project-name=site", "--file", host.folder / "compose.yml"], None
    if host.engine.name == "podman":
        env["DOCKER_HOST"] = f"unix://{host.folder}/podman.sock"
        listen = ["system", "service", "--time=0", env["DOCKER_HOST"]]
        service = system.spawn(host.folder / "service.log", host.settings["container_engine"], *listen)
        processes.wait_until((host.folder / "podman.sock").exists, "podman's service")
    try:
        yield lambda *more: subprocess.Popen([*words, *more], env=system.environment(env))
    finally:
        if service:
            service.terminate()
            service.wait()


@pytest.mark.skipif(not COMPOSE.exists(), reason="needs scripts/setup cluster")
def test_the_manuals_compose_file_turns_healthy_and_stops_after_its_last_request(box, mount):
    host = box.host
    document = yaml.safe_load(
        re.search(r"```yaml\n(services:.*?)```", (ROOT / "docs/containers.md").read_text(), re.S)[1]
    )
    service = document["services"]["vllm"]
    assert service["command"].startswith("bi100 serve -- ")
    for key in ("privileged", "ipc", "ports"):
        del service[key]
    service.update(image=TOY, container_name="server", network_mode="host", working_dir=RUNTIME)
    service.update(entrypoint=["nice"], command=f"bi100 serve -- {' '.join(SERVER)} --port {host.port}")
    service.update(volumes=[image.VOLUME, f"{mount}:{RUNTIME}"], environment={"PYTHONPATH": f"/toy:{image.PACKAGES}"})
    service["healthcheck"]["interval"] = "1s"

    def healthy():
        assert host.inspect()["State"]["Running"] and "bi100: failed" not in box.log(), box.log()
        if host.engine.name == "podman":  # whose checks are run by systemd's timers, of which the lab has none
            return box.client("healthcheck", "run", "server")[0] == 0
        return host.inspect()["State"]["Health"]["Status"] == "healthy"

    with compose(host, document) as command:
        assert command("up", "--detach").wait() == 0
        processes.wait_until(healthy, "the health check", 300)
        assert "bi100: passed" in box.log()
        (mount / "hold").touch()
        with socket.create_connection(("127.0.0.1", host.port)) as request:
            request.sendall(b"GET /hold HTTP/1.1\r\n\r\n")
            status, said = box.run("env", "BI100_DRAIN_TIMEOUT=1", "bi100", "idle", "--", "echo", "the site's hook")
            assert status == 1 and "the site's hook" in said and "BI100_DRAIN_TIMEOUT" in said
            stopping = command("stop")
            processes.wait_until(lambda: box.run("pgrep", "-f", "bi100 idle")[0] == 0, "the stop hook")
            with pytest.raises(subprocess.TimeoutExpired):
                stopping.wait(3)
            os.unlink(mount / "hold")
            assert request.recv(12) == b"HTTP/1.1 200"
        assert stopping.wait() == 0 and not host.inspect()["State"]["Running"]
