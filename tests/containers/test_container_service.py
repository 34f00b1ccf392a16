"""Stopping and starting a server in a container. All but one test use a stand-in server."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure, Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._places.container.engine import options_like
from ansible_collections.bi100.fleet.plugins.module_utils._serving.client import Client
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers import systemd
from ansible_collections.bi100.fleet.plugins.module_utils._steps.progress import Locking, Progress

from lab import image, processes
from tests.support.fleet import PREFILL_ONLY
from tests.support.playbook import play


def test_an_entrypoint_script_decides_the_install_also_while_stopped_and_behind_a_published_port(host, bridge):
    inner, host.port = host.stand_in(), host.port + 1
    script = f"mkdir -p /own; cp -rn {host.site}/vllm* /own; PYTHONPATH=/own exec {shlex.join(inner)}"
    host.create(["sh", "-c", script], f"--publish=127.0.0.1:{host.port}:{host.port - 1}", network=bridge)
    host.served()
    assert host.plan()["serving"]
    assert host.stop()
    assert host.patch().summary()["installs"]["vllm"]["path"] == "/own/vllm"
    assert host.start()
    assert not host.plan()["plan"]["pending"]


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_a_server_started_by_exec_is_replaced_while_its_container_goes_on(host):
    host.create()
    started = host.inspect()["State"]["StartedAt"]
    host.engine.run("exec", "--detach", "server", *host.stand_in())
    host.served()
    with pytest.raises(Refusal, match="started by hand"):
        host.plan()
    host.settings.update(service_command=host.stand_in(), api_key="hush-hush")
    with pytest.raises(Refusal, match="bi100_service_take_over"):
        host.plan()
    with pytest.raises(Failure, match=r"(?s)exited while starting.*crashed with the key \*+$"):
        host.start(service_take_over=True, service_command=host.stand_in("--crash"))
    assert host.start()
    assert host.served()["VLLM_API_KEY"] == "hush-hush"
    assert not host.start()

    start = ["sh", "-c", f"BY=script {shlex.join(host.stand_in())} & echo $! > /pid"]
    commands = {"service_start_command": start, "service_stop_command": ["sh", "-c", "kill $(cat /pid)"]}
    assert host.start(service_manager="commands", **commands)
    assert host.served()["BY"] == "script"
    assert host.inspect()["State"]["StartedAt"] == started


def test_a_stop_ends_a_crash_loop_wherever_in_it_the_stop_falls(host):
    host.create(["sh", "-c", "echo the cause; exit 1"], "--restart=always")
    for _ in range(5):
        processes.wait_until(host.restarts, "a crash loop")
        host.stop()
        assert host.inspect()["State"]["Status"] in ("exited", "created")  # podman's `stopped` awaits a restart
        assert "the cause" in host.engine.run("logs", "server")
        host.engine.run("start", "server")


def test_a_container_that_stopping_would_remove_is_refused(host):
    host.create(host.stand_in(), "--rm")
    for step in (host.plan, host.stop):
        with pytest.raises(Refusal, match="run with --rm"):
            step()
    assert host.served()


def test_the_sites_container_is_kept_and_brought_back_while_older_ones_of_ours_go(host):
    host.create(host.stand_in(), "--restart=always", "--env=WHOSE=site")
    host.served()
    theirs = host.inspect()["Id"]
    host.settings.update(container_image=image.NAME, service_command=host.stand_in())
    with pytest.raises(Refusal, match="didn't create the container"):
        host.plan()
    host.settings["service_take_over"] = True
    Progress(host.node().as_it_runs()).lock(Locking({"run": "run"}, "", True, {"rollout": "run", "time": 0}))
    for whose in ("first", "second", "third"):
        assert host.start(service_env={"WHOSE": whose})
        assert host.served()["WHOSE"] == whose
    assert len(host.names()) == 3

    host.settings["container_image"] = "removed:since"
    host.stop()
    assert host.start(target="last_good")
    assert host.served()["WHOSE"] == "site"
    assert (host.inspect()["Id"], host.inspect()["HostConfig"]["RestartPolicy"]["Name"]) == (theirs, "always")


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_container_of_compose_is_patched_in_place_but_never_set_aside(host):
    host.create(host.stand_in(), "--label=com.docker.compose.project=llm")
    host.served()
    assert host.plan()["plan"]["restart"]
    with pytest.raises(Refusal, match="belongs to Compose"):
        host.plan(container_image=image.NAME, service_command=host.stand_in(), service_take_over=True)


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
@pytest.mark.parametrize("gpus", ["all", '"device=0,1"'])
def test_the_probes_container_keeps_gpus(host, gpus):
    host.engine.run("create", "--name=server", f"--gpus={gpus}", image.NAME, "true")
    host.engine.run("create", "--name=like", *options_like(host.inspect()), image.NAME, "true")
    assert host.inspect("like")["HostConfig"]["DeviceRequests"] == host.inspect()["HostConfig"]["DeviceRequests"]


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_after_a_reboot_our_podman_container_runs_and_the_sites_does_not(host, monkeypatch):
    """A stand-in for a reboot: all containers stop, then podman-restart.service's command and our unit's run."""
    monkeypatch.setattr(systemd, "UNITS", host.folder)
    monkeypatch.setattr(systemd, "runs", lambda: True)
    monkeypatch.setattr(systemd, "call", lambda *command: "")
    host.create(host.stand_in(), "--restart=always", "--env=WHOSE=site")
    host.served()
    host.settings.update(container_image=image.NAME, service_command=host.stand_in(), service_take_over=True)
    host.start(service_env={"WHOSE": "ours"})
    host.engine.run("stop", "--all", "--time=0")
    host.engine.run("start", "--all", "--filter", "restart-policy=always")
    assert host.served()["WHOSE"] == "site"
    for line in re.findall(r"ExecStart=-?(.*)", (host.folder / "bi100-container-server.service").read_text()):
        subprocess.run(shlex.split(line), check=True)
    assert host.served()["WHOSE"] == "ours"


@pytest.mark.parametrize(
    ("way", "cards", "options"),
    [
        ("privileged", ["all"], ["--privileged", "--volume=/dev:/dev"]),
        ("runtime", ["0", "1"], ["--runtime=iluvatar", "--env=IX_VISIBLE_DEVICES=0,1"]),
        ("cdi", ["0", "1"], ["--device=iluvatar.com/gpu=0", "--device=iluvatar.com/gpu=1"]),
    ],
)
@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_each_way_of_passing_the_cards(host, way, cards, options):
    more = {"container_image": image.NAME, "container_volumes": [], "container_options": []}
    launch = host.node(container_cards=way, container_card_ids=cards, **more).declared
    assert launch.container["options"] == [*options, "--ipc=host"]


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_real_vllm_is_probed_and_started_by_exec_as_the_containers_user(host):
    host.create(("sleep", "600"), f"--volume={image.VOLUME}", "--user=nobody", "--env=HOME=/tmp")
    host.settings.update(patches=PREFILL_ONLY, service_command=image.command(host.port), prefill_kernels=["safe"])
    node = play("site", host.inventory()).passed().nodes["node1"]
    assert (node["outcome"], node["prefill"]["path"], node["prefill"]["kernel"]) == ("upgraded", "fallback", "safe")
    assert host.shell(f"stat -c %U /proc/{node['prefill']['ranks'][0]['pid']}") == "nobody"


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_the_key_reaches_an_sglang_that_is_the_images_own_command_on_a_read_only_root(host):
    program, tag = "/srv/sglang/launch_server.py", "localhost/sglang:stand-in"
    command = [image.PYTHON, program, "--port", str(host.port), "--api-key", "of-the-image"]
    host.engine.run("create", "--name=draft", "--env=READS=sglang", image.NAME, *command)
    host.engine.run("commit", "draft", tag)
    volumes = [image.VOLUME, f"{Path(__file__).parents[1] / 'support/keyed_server.py'}:{program}:ro"]
    hardened = {"service_user": "1000", "container_options": "--read-only --shm-size=1m"}
    host.settings.update(container_image=tag, container_volumes=volumes, api_key="hush-hush", **hardened)
    host.create(host.stand_in(), "--read-only")
    host.served()
    Progress(host.node(api_key=None)).lock(Locking({"run": "run"}, "", True, {"rollout": "run", "time": 0}))
    host.start(service_take_over=True, load_timeout=60)
    keys = ("", "of-the-image", "hush-hush")
    assert [Client("127.0.0.1", host.port, [key]).request("/v1/models")[0] for key in keys] == [401, 401, 200]
    assert "hush-hush" not in host.engine.run("top", "server") + str(host.inspect()["Args"])
    with pytest.raises(Refusal, match="answers without an API key"):
        host.plan(target="last_good")
    assert host.plan(target="last_good", allow_open=True)["plan"]["restart"]
