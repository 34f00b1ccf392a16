"""Patching a container's files through its host."""

import gc
import json
import random

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.machine import Context
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import digest
from ansible_collections.bi100.fleet.plugins.module_utils._probing import child

from lab import image, processes, ssh
from tests.support.playbook import play
from tests.support.toy import write


def checksums(host):
    return host.shell(f"cd {host.site} && find vllm/attention vllm/bi100* -name '*.py' | sort | xargs md5sum; true")


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_recreated_container_has_lost_its_patches_and_the_next_run_mends_it(host):
    host.settings["service_manager"] = "none"
    host.create()
    first, patched = host.patch(), checksums(host)
    assert "bi100_tiles.py" in patched
    assert host.shell("ls /var/lib | grep bi100; true") == ""
    host.remove("server")
    host.create()
    plan = host.plan()["plan"]
    assert "its patches were lost" in plan["reasons"]
    assert "not durable" in plan["notes"][0]
    assert host.patch().generation == first.generation
    assert checksums(host) == patched


def test_a_revert_works_on_a_crash_looping_container_and_converges(host):
    host.create(["sh", "-c", "test -e /crash && exit 1; sleep 600"], "--restart=always")
    original, images = checksums(host), host.images()
    host.patch()
    host.shell("touch /crash")
    host.engine.run("restart", "-t", "0", "server")
    processes.wait_until(lambda: host.restarts() > 1, "a crash loop")
    assert host.patch(patch_state="absent", patches=None).generation == "0"
    host.stop()
    assert not host.inspect()["State"]["Running"]
    assert not host.patch(patch_state="absent", patches=None).changed_paths()

    (host.folder / "script").write_text("#!/bin/sh\nexec sleep 600\n")
    (host.folder / "script").chmod(0o755)
    host.engine.run("cp", host.folder / "script", "server:/usr/local/bin/sh")  # ends the loop: it comes first on PATH
    host.engine.run("start", "server")
    host.patch(patch_state="absent", patches=None)
    host.engine.run("exec", "server", "rm", "/usr/local/bin/sh")
    assert checksums(host) == original
    gc.collect()
    assert (host.names(), host.images()) == (["server"], images)


def test_a_stopped_container_keeps_owners_and_links_in_the_install_that_its_folder_selects(host):
    host.create(("sleep", "600"), "--user=1234", "--workdir=/site", "--volume=/site")
    target = "/site/vllm/attention/ops/prefix_prefill.py"
    host.shell(f"cp -r {host.site}/vllm* /site; mv {target} /site/real.py; ln -s /site/real.py {target}")
    host.shell("chown 77:78 /site/real.py; chmod 604 /site/real.py")
    host.engine.run("stop", "-t", "0", "server")
    assert host.patch().summary()["installs"]["vllm"]["path"] == "/site/vllm"
    host.engine.run("start", "server")
    assert host.shell(f"stat -c '%u:%g %a' /site/real.py; readlink {target}") == "77:78 604\n/site/real.py"
    assert host.shell(f"grep -l bi100 /site/real.py {host.site}/vllm/attention/ops/*.py; true") == "/site/real.py"


@pytest.mark.parametrize("stopped", [False, True])
def test_a_hung_child_is_ended_and_never_shows_its_secrets(host, stopped):
    host.create(("sleep", "600"), "--env=OWN=own", "--device=/dev/null:/dev/iluvatar0")
    if stopped:
        host.engine.run("stop", "-t", "0", "server")
    script = """if True:
        import json, os, time
        print("BI100", json.dumps({"event": "run", "card": os.path.exists("/dev/iluvatar0"), **os.environ}), flush=True)
        time.sleep(600)"""
    env = {"VLLM_API_KEY": " $ec'ret\" #", "LINES": "one\ntwo", "WHO": str(host.folder)}
    command, deadlines = [image.PYTHON, "-c", script], child.Deadlines(60, 0.5)
    events = child.events(host.node().place.machine, command, Context(env), {}, deadlines)
    assert next(events).items() >= {**env, "OWN": "own", "card": True}.items()
    assert not [each for each in procs.everyone() if "$ec" in " ".join(each.command())]
    assert [event["event"] for event in events] == ["hung"]
    assert not processes.with_variable("WHO", str(host.folder))
    assert host.names() == ["server"]


def test_what_is_missing_or_read_only_is_named_and_nothing_changes(host):
    def refused(cause, **settings):
        with pytest.raises(Refusal, match=cause):
            host.patch(**settings)

    refused("has no /opt/docker on its PATH", container_engine="/opt/docker")
    refused("has no container server")
    refused("has no image absent:1", container_image="absent:1")
    refused("not a valid name", container="../x")
    refused("Set bi100_container ", container=None, container_image=image.NAME)
    refused("The image .* has no Python at /bin/python9", container_image=image.NAME, python="/bin/python9")
    refused("names /absent/model, which", container_image=image.NAME, container_volumes=["/absent/model:/model"])
    refused("has --rm, which", container_image=image.NAME, container_options="--rm")
    host.create(("sleep", "600"), "--read-only")
    refused("The container server has no Python at /bin/python9", python="/bin/python9")
    refused("has a read-only root")
    assert not (host.folder / "state").exists()


@pytest.mark.skipif(bool(ssh.why_not()), reason=ssh.why_not() or "")
def test_an_engine_that_only_root_reaches_needs_become(host):
    host.create()
    with ssh.ssh_hosts(1, user="deploy") as (remote,):
        inventory = host.inventory(**{**remote.vars, **host.variables(), "ansible_connection": "ssh"})
        message = play("patch", inventory).failed().nodes["node1"]["message"]
        assert "ansible_become" in message
        if host.engine.name == "docker":  # podman keeps its state in /run, which that host has to itself
            run = play("patch", inventory, "--become").passed()
            assert run.outcomes == {"node1": "upgraded"}
            assert "not durable" in run.output


def test_patch_yml_works_over_the_engines_connection(host):
    host.create()
    connection = {"docker": "community.docker.docker", "podman": "containers.podman.podman"}[host.engine.name]
    variables = {"ansible_connection": connection, "ansible_host": "server", "ansible_python_interpreter": image.PYTHON}
    inventory = host.folder / "hosts.json"
    inventory.write_text(json.dumps({"inference": {"hosts": {"node1": variables}}}))
    env = {
        "PATH": f"{host.folder}:/usr/bin:/bin",
        "ANSIBLE_COLLECTIONS_PATH": f"collections:{image.connection_collections()}",
    }
    run = play("patch", inventory, env=env, bi100_patches=["triton_tiles"]).passed()
    assert run.outcomes == {"node1": "upgraded"}
    through_host = host.patch()  # which starts from the state that the container now carries
    assert (through_host.current, through_host.changed_paths()) == (run.nodes["node1"]["generation"], [])


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_large_files_go_in_and_out_of_a_container_that_runs_or_is_stopped(host):
    old, new = (random.Random(seed).randbytes(17 << 20) for seed in (1, 2))
    document = "package: vllm\nfiles: [{src: k.so, dest: vllm/k.so}]"
    write(host.folder, {"old.so": old, "large/k.so": new, "large/patch.yml": document})
    host.create()
    host.engine.run("cp", host.folder / "old.so", f"server:{host.site}/vllm/k.so")
    host.patch(patch_dirs=[str(host.folder / "large")])
    assert host.shell(f"sha256sum {host.site}/vllm/k.so").split()[0] == digest(new)
    host.engine.run("stop", "-t", "0", "server")
    host.patch(patch_state="absent", patches=None)
    host.engine.run("start", "server")
    assert host.shell(f"sha256sum {host.site}/vllm/k.so").split()[0] == digest(old)
