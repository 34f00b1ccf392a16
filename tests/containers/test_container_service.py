"""Stopping and starting a server in a container. All but the last test use the stand-in server."""

import shlex

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure, Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._steps.progress import Locking, Progress

from lab import image, processes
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
    Progress(host.node().as_it_runs()).lock(Locking({"run": "run"}, "", pending=True))
    for whose in ("first", "second", "third"):
        assert host.start(service_env={"WHOSE": whose})
        assert host.served()["WHOSE"] == whose
    assert len(host.names()) == 3

    host.settings["container_image"] = "removed:since"
    host.stop()
    assert host.start(target="last_good")
    assert host.served()["WHOSE"] == "site"
    assert (host.inspect()["Id"], host.inspect()["HostConfig"]["RestartPolicy"]["Name"]) == (theirs, "always")


@pytest.mark.parametrize(
    ("way", "cards", "options"),
    [
        ("privileged", ["all"], ["--privileged", "--volume=/dev:/dev"]),
        ("runtime", ["0", "1"], ["--runtime=iluvatar", "--env=IX_VISIBLE_DEVICES=0,1"]),
        ("cdi", ["0", "1"], ["--device=iluvatar.com/gpu=0", "--device=iluvatar.com/gpu=1"]),
    ],
)
def test_each_way_of_passing_the_cards(host, way, cards, options):
    more = {"container_image": image.NAME, "container_volumes": [], "container_options": []}
    launch = host.node(container_cards=way, container_card_ids=cards, **more).declared
    assert launch.container["options"] == options


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_real_vllm_is_probed_and_started_by_exec_as_the_containers_user(host):
    host.create(("sleep", "600"), f"--volume={image.VOLUME}", "--user=nobody", "--env=HOME=/tmp")
    host.settings.update(patches=None, service_command=image.command(host.port), prefill_kernels=["safe"])
    node = play("site", host.inventory()).passed().nodes["node1"]
    assert (node["outcome"], node["prefill"]["path"], node["prefill"]["kernel"]) == ("upgraded", "fallback", "safe")
    assert host.shell(f"stat -c %U /proc/{node['prefill']['ranks'][0]['pid']}") == "nobody"
