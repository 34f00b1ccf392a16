"""A container from an image is never more open than the one that it replaces. The server is a stand-in."""

import re

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.names import UNREADABLE
from ansible_collections.bi100.fleet.plugins.module_utils._places.container.engine import Engine
from ansible_collections.bi100.fleet.plugins.module_utils._steps import probe
from ansible_collections.bi100.fleet.plugins.module_utils._steps.progress import Locking, Progress

from lab import image

HARDENED = ["--user=1000", "--cap-drop=ALL", "--read-only", "--security-opt=no-new-privileges"]
LISTS = ("container_options", "container_volumes", "container_ports")


def stand_in(host, *flags):
    """Without the lab's `site` hooks, which would keep it from a published port by binding loopback."""
    python, *rest = host.stand_in(*flags)
    return [python, "-S", *rest]


def objections(host, target="inventory", **more):
    """Each name in the refusal, with its remedy. It is the plan's check alone, which spares entering the image."""
    node = host.node(target, **more)
    try:
        node.place.check_may_replace(node.kept or node.declared)
    except Refusal as refusal:
        return dict(re.findall(r"(?:it:|;) (\S+) \((.*?)\)", str(refusal))) or pytest.fail(str(refusal))
    return {}


def follow(host, refusal):
    """Put into the inventory what the message says."""
    for setting, value in re.findall(r"\(bi100_(\w+): (\S+)\)", str(refusal)):
        host.settings[setting] = [*host.settings.get(setting, ()), value] if setting in LISTS else value


def take_over(host):
    host.settings.update(
        container_image=image.NAME, service_command=stand_in(host), service_take_over=True, load_timeout=60
    )


def roll(host, target="inventory", **more):
    """A rollout's steps on the node, without the plan and the gate."""
    stamp = {"rollout": f"run{len(host.names())}", "time": 0}
    Progress(host.node(target, **more)).lock(Locking({**UNREADABLE, "run": "run"}, "", True, stamp))
    host.stop(**more)
    host.patch(target=target, **more)
    if (node := host.node(target, **more)).release_to_restore:
        probe.restore(node, node.release_to_restore)
    host.start(target=target, **more)
    Progress(host.node(target, **more)).note("smoke", passed={})
    Progress(host.node(target, **more)).finish()


def exposure(host):
    """As the kernel shows it to the server, and not as the engine describes it."""
    status = dict(re.findall(r"(\w+):\s+(\S+)", host.shell("cat /proc/1/status")))
    mounts = {line.split()[1]: line.split()[3][:2] for line in host.shell("cat /proc/mounts").splitlines()}
    return {
        **{name: status[name] for name in ("Uid", "CapBnd", "NoNewPrivs")},
        "root": mounts["/"],
        "data": host.shell("cat /data/mark 2>/dev/null || true"),
        "ports": host.engine.run("port", "server").strip(),
    }


def test_a_hardened_container_stays_so_through_two_replacements_and_their_rollbacks(host, bridge):
    volume = f"--volume={host.folder.name}:/data"
    host.engine.run("run", "--rm", "--network=none", volume, image.NAME, "sh", "-c", "echo kept > /data/mark")
    host.create(stand_in(host), *HARDENED, volume, f"--publish=127.0.0.1:{host.port}:{host.port}", network=bridge)
    host.served()
    theirs, before = host.inspect()["Id"], exposure(host)
    assert [before[name] for name in ("Uid", "CapBnd", "root", "data")] == ["1000", "0" * 16, "ro", "kept"]
    take_over(host)

    named = objections(host, container_cards="privileged").keys() - {"/run", "/tmp", "/var/tmp"}  # podman's own
    opened = {"--user", "--network", "--publish", "--privileged", "--ipc", "--security-opt"}
    assert named == {*opened, "--cap-drop", "--read-only", "/data"}
    with pytest.raises(Refusal, match="more open than server") as refusal:
        host.plan()
    assert (host.names(), host.inspect()["State"]["Running"]) == (["server"], True)
    follow(host, refusal.value)
    assert objections(host) == {}
    roll(host)
    assert (exposure(host), host.inspect()["Id"] != theirs) == (before, True)
    assert host.served()["VLLM_RPC_TIMEOUT"] == "200000"

    second = {"service_env": {"RELEASE": "2", "VLLM_RPC_TIMEOUT": "7"}}
    assert objections(host, **second) == {}
    roll(host, **second)
    assert (exposure(host), host.served()["VLLM_RPC_TIMEOUT"]) == (before, "7")

    assert objections(host, "rollback") == {}
    roll(host, "rollback")
    assert (exposure(host), "RELEASE" in host.served()) == (before, False)
    assert host.plan(target="rollback", rollback_to="0")["plan"]["restart"]
    roll(host, "rollback", rollback_to="0")
    assert (exposure(host), host.inspect()["Id"]) == (before, theirs)


def test_a_container_that_was_opened_by_an_earlier_release_is_refused_and_so_is_going_back_to_it(host):
    host.create(stand_in(host), "--cap-drop=ALL", "--ipc=host")
    host.served()
    take_over(host)
    roll(host)  # as earlier releases did, whose plan had no objection
    with pytest.raises(Refusal, match="more open than your own container, now set aside as server-") as refusal:
        host.plan()
    assert not host.plan(container_drop=["cap-drop"])["plan"]["pending"]
    follow(host, refusal.value)
    roll(host)
    assert exposure(host)["CapBnd"] == "0" * 16
    with pytest.raises(Refusal, match="--cap-drop=ALL"):
        host.plan(target="rollback")


def test_a_container_of_ours_is_not_opened_by_an_edit_of_the_inventory(host, bridge):
    take_over(host)
    ports = [f"127.0.0.1:{host.port}:{host.port}"]
    volumes = [*host.settings["container_volumes"], "/usr/share:/model:ro"]
    options = ["--shm-size=1g", "--memory=1g", "--read-only"]
    host.settings.update(container_network=bridge, container_ports=ports, container_volumes=volumes)
    host.settings.update(container_options=options, service_env={"OLD": "1"}, service_user="1000")
    host.start()
    harmless = {
        "container_ports": ["127.0.0.1:9:9"],
        "container_volumes": [volumes[0], "/usr/lib:/model:ro", "/usr/share:/more"],
        "container_options": ["--shm-size=2g", "--memory=2g", "--read-only", "--cap-drop=NET_RAW", "--cpus=1"],
    }
    assert objections(host, **harmless, service_env={}, service_user="nobody") == {}
    opening = {
        "container_ports": [],
        "container_volumes": [volumes[0], "/usr/share:/model"],
        "container_options": [*options, "--cap-add=SYS_ADMIN", "--pid=host", "--security-opt=seccomp=unconfined"],
    }
    named = objections(host, **opening, service_user=None)
    assert named.keys() == {"--publish", "/model", "--cap-add", "--pid", "--security-opt", "--user"}


def test_what_an_image_would_lose_of_the_sites_container_is_listed(host, bridge):
    theirs = ["--env=HF_HOME=/hf", "--cpuset-cpus=0", "--network-alias=llm", "--volume=/anonymous", "--workdir=/srv"]
    theirs += ["--label=auth=hush-hush", "--sysctl", "net.core.somaxconn=99", "--device=/dev/null:/dev/card"]
    host.create(stand_in(host, "--api-key", "hush-hush"), *theirs, "--shm-size=1g", "-it", network=bridge)
    take_over(host)
    host.settings.update(container_network=bridge)
    found = objections(host)
    assert found.keys() == {
        *("HF_HOME", "VLLM_API_KEY", "--cpuset-cpus", "llm", "/anonymous", "--workdir", "auth", "--sysctl"),
        *("--device", "--ipc", "--publish"),
    }
    assert "hush-hush" not in str(found)
    follow(host, " ".join(f"({remedy})" for remedy in found.values()))
    host.settings.update(service_env={"HF_HOME": "/hf"}, api_key="k", container_drop=["auth"])
    assert host.plan()["plan"]["restart"]
    (anonymous,) = (each["Name"] for each in host.inspect()["Mounts"] if each["Destination"] == "/anonymous")
    assert anonymous in host.engine.run("volume", "ls", "--quiet")  # the trial containers didn't take it with them
    with pytest.raises(Refusal, match="begins with /no/python"):
        host.plan(service_command="/no/python")


def test_the_usual_container_of_a_bi_v100_is_replaced_with_the_defaults(host):
    """It is only created, since the lab may not be able to start a privileged one."""
    usual = ["--privileged", "--volume=/dev:/dev", "--network=host", "--ipc=host", "--cap-add=ALL"]
    host.engine.run("create", "--name=server", *usual, "--restart=always", image.NAME, *stand_in(host))
    take_over(host)
    assert objections(host, container_cards="privileged", container_volumes=[]) == {}
    assert objections(host, container_options="--device=/dev/null:/dev/card --shm-size=16g") == {}


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_what_podmans_record_leaves_out_is_read_from_its_command_line(host):
    hidden = ["-v", "/usr:/overlay:O", "--security-opt", "mask=/etc/x", "--userns=host", "--no-hosts"]
    host.engine.run("create", "--name=server", "--network=host", *hidden, image.NAME, *stand_in(host))
    take_over(host)
    assert objections(host).keys() == {"/overlay", "--security-opt", "--userns", "--no-hosts", "--ipc"}
    assert objections(host, container_options=[*hidden, "--shm-size=1g"]) == {}


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_user_that_the_entrypoint_changes_to_and_the_servers_own_address_are_kept(host):
    drops = ["setpriv", "--reuid=1234", "--regid=99", "--clear-groups"]
    host.create([*drops, *stand_in(host, "--host", "127.0.0.1")], "--ipc=host")
    host.served()
    take_over(host)
    assert objections(host) == {
        "--user": "bi100_service_user: 1234:99",
        "--host": "--host 127.0.0.1 in bi100_service_command",
    }


@pytest.mark.parametrize("level", [None, "Config", "HostConfig"])
@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_field_that_no_engine_has_yet_is_not_dropped(host, monkeypatch, level):
    host.create(stand_in(host), "--ipc=host")
    real, theirs = Engine.inspect, host.inspect()["Id"]

    def inspect(self, kind, name):
        found = real(self, kind, name)
        if kind == "container" and found:
            found["SerialNumber"] = found["Created"]
            (found[level] if level else found)["Moat"] = {"deep": found["Id"] == theirs}
        return found

    monkeypatch.setattr(Engine, "inspect", inspect)
    take_over(host)
    assert objections(host).keys() == {"Moat"}
    assert objections(host, container_drop=["Moat"]) == {}
