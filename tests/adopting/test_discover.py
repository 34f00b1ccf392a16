"""discover.yml on servers that run: released vLLM by hand, and a stand-in under systemd and in containers."""

import http.client
import json
import re
import shlex
import subprocess
from contextlib import closing

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._serving import list_servers

from lab import containers, image, models, processes, trees
from lab.fleet import SHAPES, Lab
from lab.node import SERVED_NAME
from tests.support import installing, toy
from tests.support.adopting import PYTHON, bundled, command, releases, stand_in, variables
from tests.support.fleet import contents
from tests.support.playbook import BIN, play
from tests.support.toy_fleet import PATCH

PRIVATE = "diagnosis"
AWKWARD = "a \"b\" 'c' $HOME \\n # {{ 1 }}\nno: é"
KEY, TOKEN = "sk-lab-51f0c2", "hf_lab_77aa01"
THE_LABS = ("bi100_state_dir", "bi100_decode_limit")
LOCAL = {"ansible_connection": "local", "ansible_python_interpreter": PYTHON}


def source(folder, hosts):
    (folder / "source.json").write_text(json.dumps({"all": {"hosts": hosts}}))
    return folder / "source.json"


def toy_patches(folder):
    return {"bi100_patches": [], "bi100_patch_dirs": [str(toy.write(folder / "patches", {"limit/patch.yml": PATCH}))]}


def ask_as_a_client(node):
    """In each way that gets a client's words into vLLM's log: a record, an address and an exception."""
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    unknown_part = {"type": f"x\n{PRIVATE} on a second line"}
    for path, body in (
        (f"completions?note={PRIVATE}", {"prompt": f"{PRIVATE} \"a\" 'b'\n{PRIVATE}", "stop": [PRIVATE]}),
        ("completions", {"prompt": [201, 202, 203]}),
        ("chat/completions", {"messages": [{"role": "user", "content": [unknown_part]}]}),
    ):
        with closing(http.client.HTTPConnection("127.0.0.1", node.port, timeout=300)) as connection:
            request = json.dumps({"model": SERVED_NAME, "max_tokens": 1, **body})
            connection.request("POST", f"/v1/{path}", request, headers)
            connection.getresponse().read()


def test_a_real_server_is_upgraded_from_the_unedited_inventory_by_the_installed_tarball(alone, tmp_path):
    installing.install(BIN, tmp_path, installing.build_tarball(tmp_path)[0])

    def ansible(inventory, playbook, *arguments):
        words = ("ansible-playbook", "-i", inventory, f"bi100.fleet.{playbook}", *arguments)
        return installing.run(BIN, tmp_path, *words)

    with Lab(tmp_path / "lab").up(1, start=False, cache_flags=(), flags=["--api-key", KEY]) as lab:
        node = lab["node1"]
        node.vars["bi100_env"] |= {"AWKWARD": AWKWARD, "HF_TOKEN": TOKEN, "SSH_TTY": "/dev/pts/9"}
        node.start()
        (old,) = list_servers.servers()
        words, env, folder = old.command(), old.environment(), old.directory()
        given = source(tmp_path, {"gpu": {**LOCAL, **{name: node.vars[name] for name in THE_LABS}}})
        before = contents(node.folder / "usr")
        output = ansible(given, "discover", "-v")
        written = (tmp_path / "discovered/hosts.yml").read_text()
        assert [each for each in (KEY, TOKEN, "SSH_TTY") if each in output + written] == []
        assert (contents(node.folder / "usr"), (node.folder / "state").exists()) == (before, False)

        vault = {"discovered/group_vars/all/vault.yml": f"vault_api_key: {KEY}\nvault_hf_token: {TOKEN}\n"}
        toy.write(tmp_path, vault)
        ansible("discovered/hosts.yml", "site", "-e", "bi100_patches=triton_import")
        (new,) = list_servers.servers()
        assert new != old
        assert (new.command(), new.directory()) == (words[:-2], folder)  # the key has left the command line
        del env["SSH_TTY"]
        assert env.items() <= new.environment().items()
        assert new.environment().keys() - env.keys() == {"VLLM_API_KEY", "BI100_SERVER", "USER"}
        assert new.environment()["VLLM_API_KEY"] == KEY

        assert "Patches: triton_import" in ansible("discovered/hosts.yml", "history")
        ask_as_a_client(node)
        ansible("discovered/hosts.yml", "bundle")
        parts = bundled(tmp_path / "reports", "gpu")
        on_the_node = (node.folder / "state/servers/gpu/server.log").read_text()
        for private in (f"prompt: '{PRIVATE}", "[201, 202, 203]", f"?note={PRIVATE}", f"] {PRIVATE} on a second line"):
            assert private in on_the_node
        assert [name for name, text in parts.items() if PRIVATE in text or "201, 202" in text] == []
        for told in ("# GPU blocks", "Uvicorn running", "Received request cmpl-", "NotImplementedError: ["):
            assert told in parts["logs/server.log"]
        assert json.loads(parts["versions.json"])["packages"]["vllm"].startswith("0.6.3")
        assert [name for name, text in parts.items() if KEY in text or TOKEN in text] == []


def test_two_servers_a_hand_edit_a_lost_host_and_a_changed_file(alone, tmp_path):
    site, port = stand_in(tmp_path / "site"), processes.free_port()
    ports = sorted([port, processes.free_port()])
    (site / toy.UTIL).write_text("NAME = 'mine'\n")
    for at, port in enumerate(ports):
        words = ["python3", *command(port, f"--hf-token={TOKEN}{at}")[1:]]
        env = {"PATH": "/usr/bin", "PYTHONPATH": str(site), "CARDS": str(at)}
        subprocess.Popen(words, env=env, cwd=tmp_path, stdout=subprocess.DEVNULL)
        processes.wait_until(lambda port=port: processes.accepts(port), "the stand-in")
    closed = {"ansible_host": "127.0.0.1", "ansible_port": processes.free_port(), "ansible_become_password": "hunter22"}
    here = {**LOCAL, "bi100_state_dir": str(tmp_path / "state")}
    given, path = source(tmp_path, {"gpu": here, "alias": here, "lost": closed}), tmp_path / "found/hosts.yml"

    run = play("discover", given, bi100_discover_dir=path.parent).failed()
    assert "lost: Can't be reached" in run.output
    written, hosts = path.read_text(), variables(path)
    first, second = (hosts.pop(f"gpu-{port}") for port in ports)
    assert hosts.keys() == {"gpu", "alias", "lost"}
    assert "Not read. Can't be reached" in written
    assert [each for each in (TOKEN, "hunter22") if each in written] == []
    assert (first["ansible_host"], first["bi100_python"], second["bi100_service_env"]) == (
        "gpu",
        PYTHON,
        {"CARDS": "1"},
    )
    assert first["bi100_service_command"][-1] != second["bi100_service_command"][-1]

    vault = "".join(f"{name}: {TOKEN}\n" for name in set(re.findall(r"vault_\w+", written)))
    toy.write(path.parent, {"group_vars/all/vault.yml": vault})
    capture = shlex.split(re.search(r"#   (ansible-playbook .*capture.*)", written)[1].replace("--ask-vault-pass", ""))
    collections = f"ANSIBLE_COLLECTIONS_PATH={installing.ROOT}/collections"
    installing.run(BIN, tmp_path, "env", collections, *capture)
    assert [each.read_text() for each in tmp_path.glob("patches/captured_*/**/util.py")] == ["NAME = 'mine'\n"]

    path.write_text(mine := written.replace("CARDS", "MY_CARDS"))
    run = play("discover", given, "--limit", "gpu", bi100_discover_dir=path.parent).failed()
    assert ("was changed by hand" in run.output, path.read_text()) == (True, mine)
    assert "Edited by hand" not in (path.parent / "found.txt").read_text()


@pytest.mark.skipif(bool(containers.why_not_systemd()), reason=str(containers.why_not_systemd()))
def test_units_are_told_from_what_merely_runs_in_one(tmp_path):
    site = stand_in(tmp_path / "site")
    with containers.systemd_host(volumes=[f"{site}:/srv/site"]) as host:
        ports = [host.port]
        while len(ports) < 5:
            ports.append(processes.free_port())
        direct, wrapped, login, *twins = (shlex.join(command(port)) for port in ports)
        units = {
            "direct": f"ExecStart={direct}\nPrivateUsers=no\nUser=nobody\nEnvironment=VLLM_API_KEY={KEY}",
            "wrapped": f"ExecStart=/usr/bin/nice {wrapped}",
            "twins": f"ExecStart=/bin/sh -c '{' & '.join(twins)}'",
        }
        for name, lines in units.items():
            unit = shlex.quote(f"[Service]\nEnvironment=PYTHONPATH=/srv/site\n{lines}\n")
            host.run(f"printf %s {unit} > /etc/systemd/system/{name}.service; systemctl start {name}")
        host.run(f"PYTHONPATH=/srv/site nohup {login} > /tmp/by-hand.log 2>&1 &")
        processes.wait_until(lambda: all(map(processes.accepts, ports)), "the stand-ins")
        connection = {name: value for name, value in host.vars.items() if name.startswith("ansible_")}
        given, path = source(tmp_path, {"gpu": connection | toy_patches(tmp_path)}), tmp_path / "found/hosts.yml"

        assert "shares twins.service" in play("discover", given, bi100_discover_dir=path.parent).failed().output
        hosts = variables(path)
        direct, wrapped, login = (hosts.pop(f"gpu-{port}") for port in ports[:3])
        assert hosts.keys() == {"gpu"}
        assert (direct["bi100_service_unit"], direct["bi100_service_user"]) == ("direct", "nobody")
        assert direct["bi100_service_command"][:3] == command(0)[:3]
        assert (wrapped["bi100_service_manager"], wrapped["bi100_service_command"]) == ("systemd_drop_in", None)
        assert (login["bi100_service_manager"], login["bi100_service_take_over"]) == ("process", True)

        toy.write(path.parent, {"group_vars/all/vault.yml": f"vault_api_key: {KEY}\n"})
        play("bundle", path).passed()
        for port in ports[:3]:  # from the journal, and from the file of the one that was started by hand
            log = bundled(path.parent / "reports", f"gpu-{port}")["logs/server.log"]
            assert f"the key is {'********' if port == ports[0] else None}\n" in log


def day_two(engine, inventory):
    def after(playbook, **settings):
        run = play(playbook, inventory, "--limit", "gpu-*", bi100_waves=[2], bi100_min_serving=0, **settings).passed()
        return *set(run.outcomes.values()), processes.accepts(9001), processes.accepts(9002)

    assert after("restart") == ("restarted", True, True)
    assert after("maintenance", bi100_maintenance_reason="a fan") == ("stopped", False, False)
    assert after("maintenance", bi100_maintenance=False) == ("returned", True, True)
    assert after("uninstall") == ("uninstalled", True, True)
    assert ["bi100" in engine.run("diff", name) for name in ("whole", "shell")] == [False, False]


@pytest.mark.skipif(bool(containers.why_not()), reason=str(containers.why_not()))
@pytest.mark.parametrize("kind", ["docker", "podman"])
def test_containers_that_are_their_server_or_had_it_started_by_exec(alone, tmp_path, kind):
    image.debian(), models.tiny(SHAPES["cpu"]), trees.vendor(tmp_path / "tree")  # while there is a way out
    with containers.private_network() as network, network(), getattr(containers, kind)() as engine:
        engine.run("network", "create", "lab")
        for name, options, words in (
            ("whole", ["--network=lab", "--publish=127.0.0.1:9001:8000", f"--env=VLLM_API_KEY={KEY}"], command(8000)),
            ("shell", ["--network=host"], ["sleep", "600"]),
        ):
            env = ["--env=PYTHONPATH=/srv/site", "--env=TOY_HOST=0.0.0.0", "--stop-timeout=0"]
            volume = f"--volume={stand_in(tmp_path / name)}:/srv/site"
            engine.run("run", "--detach", f"--name={name}", volume, *env, *options, image.NAME, *words)
        engine.run("exec", "--detach", "--env=TOY_RELEASE=7", "--workdir=/tmp", "--user=65534", "shell", *command(9002))
        processes.wait_until(lambda: processes.accepts(9002) and engine.run("logs", "whole"), "the stand-ins")
        client = {"bi100_container_engine": str(engine.client(tmp_path)), "bi100_state_dir": str(tmp_path / "state")}
        client["bi100_stop_timeout"] = 1  # as a container's first process, the stand-in ignores SIGTERM
        given, path = source(tmp_path, {"gpu": LOCAL | client | toy_patches(tmp_path)}), tmp_path / "found/hosts.yml"

        play("discover", given, bi100_discover_dir=path.parent).passed()
        hosts = variables(path)
        whole, shell = hosts["gpu-9001"], hosts["gpu-9002"]
        assert (whole["bi100_container"], whole.get("bi100_service_command")) == ("whole", None)
        assert shell["bi100_service_env"] == {"TOY_RELEASE": "7", "HOME": "/nonexistent"}  # both by `exec`
        assert shell["bi100_service_dir"] == "/tmp"
        assert (shell["bi100_service_user"], shell["bi100_service_take_over"]) == ("65534", True)
        if kind == "docker":
            assert set(play("site", path).passed().outcomes.values()) == {"upgraded"}
            play("history", path).passed()
            for host in ("gpu-9001", "gpu-9002"):
                kept = releases(path.parent / "reports", host)
                assert [(each["serving"], each["patches"]) for each in kept] == [(True, ["limit"]), (False, [])]
                assert kept[0]["settings"] == []
        play("bundle", path, "--limit", "gpu-9001").passed()
        parts = bundled(path.parent / "reports", "gpu-9001")
        assert "the key is ********" in parts["logs/server.log"]
        assert "VLLM_API_KEY=********" in parts["container.json"]
        assert [name for name, text in parts.items() if KEY in text] == []
        if kind == "docker":
            day_two(engine, path)
            assert not (tmp_path / "state").exists()
        engine.run("rm", "--force", "whole", "shell")
        engine.run("network", "rm", "lab")
