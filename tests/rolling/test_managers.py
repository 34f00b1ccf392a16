"""Rollouts under systemd and under the site's own commands, with hooks, other users, shared installs and wheels."""

import json
import re
import shlex
import shutil
import sysconfig
from pathlib import Path

import pytest

from lab import containers, image, processes, releases, ssh, system
from lab.fleet import Lab
from tests.support.fleet import LEAN, QUICK, UNPROBED, configure, contents, count_starts, role_playbook, starts
from tests.support.playbook import play
from tests.support.toy_fleet import toy_fleet

AWKWARD = "a \"b\" 'c' $HOME %h \\n `d`\nsecond line; {{ 1 }}"


def unsafe(folder, **variables):
    """A file of extra variables whose text Ansible doesn't take for a template."""
    path = folder / "unsafe.yml"
    path.write_text("".join(f"{name}: !unsafe {json.dumps(value)}\n" for name, value in variables.items()))
    return f"@{path}"


@pytest.mark.skipif(bool(containers.why_not_systemd()), reason=str(containers.why_not_systemd()))
def test_systemd_with_a_drop_in_then_a_rollback_then_our_own_unit(tmp_path):
    with containers.systemd_host() as host:
        command = image.command(host.port, ())
        lines = [f'Environment="{name}={value}"' for name, value in host.vars["bi100_env"].items()]
        unit = "\n".join(["[Service]", *lines, f"ExecStart={shlex.join(command)}", ""])
        host.run(f"printf %s {shlex.quote(unit)} > /etc/systemd/system/site.service && systemctl start site")
        processes.wait_until(lambda: processes.accepts(host.port), "the site's own unit", 300)

        def seen(unit, name):
            return host.run(f"cat /proc/$(systemctl show --value -p MainPID {unit})/{name}").split("\0")

        drop_in = {"bi100_service_manager": "systemd_drop_in", "bi100_service_unit": "site"}
        own = {"bi100_service_command": None, "bi100_service_port": host.port, "bi100_api_key": "sk-lab-90ce"}
        inventory = ssh.write_inventory(tmp_path / "hosts.json", [host], **UNPROBED, **drop_in, **own)
        assert play("site", inventory).passed().outcomes == {"node1": "upgraded"}
        assert "VLLM_API_KEY=sk-lab-90ce" in seen("site", "environ")
        assert "sk-lab-90ce" not in host.run("systemctl cat site; systemctl show site")

        assert play("rollback", inventory, bi100_allow_open=True).passed().nodes["node1"]["generation"] == "0"
        assert host.run("systemctl cat site").strip().endswith(unit.strip())

        # The site's override sets the command, and its server ignores SIGTERM for longer than the test may take.
        stubborn = "[Service]\nExecStart=\nExecStart=/bin/sh -c 'trap \"\" TERM; sleep 9999'\nTimeoutStopSec=9999\n"
        folder = "/etc/systemd/system/site.service.d"
        host.run(f"mkdir -p {folder}; printf %s {shlex.quote(stubborn)} | tee {folder}/override.conf {folder}/zzz.conf")
        host.run("systemctl daemon-reload; systemctl restart site")
        ours = {"bi100_service_command": ["/usr/bin/python3", "-m", "http.server", "--bind", "127.0.0.1", host.port]}
        ours |= {"bi100_service_dir": "/tmp", "bi100_stop_timeout": 1}
        service = role_playbook(tmp_path, "service")
        assert "zzz.conf sets the server's command" in play(service, inventory, **ours).failed().output
        host.run(f"rm {folder}/zzz.conf; touch /tmp/health")
        play(service, inventory, **ours).passed()
        assert "http.server" in seen("site", "cmdline")
        host.run("systemctl stop site; useradd --create-home serve")

        awkward = unsafe(
            tmp_path,
            bi100_service_env={"AWKWARD": AWKWARD},
            bi100_service_command=[*image.command(host.port), "--response-role", AWKWARD],
            bi100_accept="field.choices.message.role.assistant,field.choices.delta.role.assistant",
        )
        ssh.write_inventory(inventory, [host], **LEAN, bi100_service_manager="systemd", bi100_service_user="serve")
        assert play("site", inventory, "-e", awkward).passed().nodes["node1"]["prefill"]["path"] == "fallback"
        assert AWKWARD in seen("bi100-vllm", "cmdline")
        assert f"AWKWARD={AWKWARD}" in seen("bi100-vllm", "environ")
        assert "USER=serve" in seen("bi100-vllm", "environ")
        assert host.run("systemctl is-enabled bi100-vllm").strip() == "enabled"

        run = play(
            "site",
            inventory,
            bi100_service_command=["/usr/bin/python3", "-c", "exit('no model')", "--port", host.port],
            **UNPROBED,
        ).failed()
        assert run.outcomes == {"node1": "rolled_back"}
        assert "exited while starting" in run.nodes["node1"]["message"]
        assert "no model" in run.nodes["node1"]["message"]
        assert AWKWARD in seen("bi100-vllm", "cmdline")


@pytest.mark.skipif(bool(ssh.why_not()), reason=str(ssh.why_not()))
def test_the_sites_own_commands_and_hooks_with_another_service_user():
    with system.scratch() as folder:
        folder.chmod(0o755)
        python = {"python": "/usr/bin/python3", "packages": sysconfig.get_path("purelib")}
        with Lab(folder / "lab").up(1, start=False, **python) as lab, ssh.ssh_hosts(lab, "deploy", ["serve"]):
            node, trace = lab["node1"], folder / "trace"
            home = Path(node.vars["bi100_service_dir"])
            home.chmod(0o777)
            slowly = f"echo reading the shards; sleep 17; exec {shlex.join(node.vars['bi100_service_command'])}"
            start = f"nohup sh -c {shlex.quote(slowly)} > server.log 2>&1 & echo $! > pid"
            for hook in ("drain", "return"):
                task = {"ansible.builtin.shell": f"echo {hook} {{{{ inventory_hostname }}}} >> {trace}"}
                (folder / f"{hook}.yml").write_text(json.dumps([task]))
            configure(
                lab,
                **LEAN,
                ansible_become=True,
                bi100_service_user="serve",
                bi100_service_manager="commands",
                bi100_service_start_command=["/bin/sh", "-c", start],
                bi100_service_stop_command="/bin/sh -c 'kill $(cat pid)'",
                bi100_service_log=str(home / "server.log"),
                bi100_drain_tasks=str(folder / "drain.yml"),
                bi100_return_tasks=str(folder / "return.yml"),
            )
            run = play("site", lab.inventory).passed()
            assert run.nodes["node1"]["prefill"]["path"] == "fallback"
            assert re.search(r"node1  loading, \d+ s  reading the shards", run.output)  # read through sudo
            assert trace.read_text() == "drain node1\nreturn node1\n"
            assert Path(f"/proc/{(home / 'pid').read_text().strip()}").stat().st_uid >= ssh.FIRST_UID

            pids = node.pids()
            assert play("site", lab.inventory).passed().outcomes == {"node1": "unchanged"}
            assert node.pids() == pids


def test_two_servers_that_share_an_install_go_together_and_fail_together(tmp_path):
    with toy_fleet(tmp_path, "node1", "node2", "node3") as fleet:
        first, third = fleet.hosts["node1"], fleet.hosts["node3"]
        third["bi100_env"] = first["bi100_env"]
        assert "share an install" in fleet.play("plan").failed().nodes["node3"]["message"]

        third["bi100_state_dir"] = first["bi100_state_dir"]
        third["bi100_service_env"] = {"TOY_FAILS_ON": "Hi"}
        before = contents(tmp_path / "node1/site")
        run = fleet.play("site").failed()
        assert run.report["waves"] == [["node1", "node3"], ["node2"]]
        assert run.outcomes == {"node1": "rolled_back", "node2": "not_reached", "node3": "rolled_back"}
        assert contents(tmp_path / "node1/site") == before


def test_a_wheel_is_installed_and_patched_with_one_restart_and_rolled_back(tmp_path):
    with Lab(tmp_path).up(1, start=False) as lab:
        node = lab["node1"]
        count_starts(node)
        configure(lab, **QUICK)
        shutil.copytree(releases.unpack("compressed-tensors", "0.6.0"), node.site, dirs_exist_ok=True)  # post1 needs it
        play("patch", lab.inventory).passed()
        old = contents(node.site)
        node.start()

        # The release without its compiled libraries, which need another torch.
        wheel = shutil.make_archive(tmp_path / "vllm-0.6.3.post1", "zip", releases.unpack("vllm", "0.6.3.post1"))
        run = play("site", lab.inventory, bi100_engine_wheel=wheel).passed()
        upgraded = run.nodes["node1"]
        assert (upgraded["installs"]["vllm"]["version"], upgraded["prefill"]["path"]) == ("0.6.3.post1", "fallback")
        assert b"0.6.3.post1" in node.request("/version")[1]
        assert starts(node) == 2

        assert play("rollback", lab.inventory).passed().nodes["node1"]["prefill"]["path"] == "fallback"
        assert contents(node.site) == old
        assert b"post1" not in node.request("/version")[1]


def test_a_process_older_than_its_files_is_restarted_and_an_unconfirmed_canary_halts(tmp_path):
    with Lab(tmp_path).up(2, start=False, dtype="float32", cache_flags=()) as lab:
        configure(lab, **UNPROBED)
        lab["node1"].start()
        old = lab["node1"].pids()
        play("patch", lab.inventory).passed()
        assert "older than its files" in play("smoke", lab.inventory, "--limit", "node1").failed().output

        run = play("site", lab.inventory, bi100_confirm=True).failed()  # nobody is there to answer
        assert run.outcomes == {"node1": "upgraded", "node2": "not_reached"}
        assert "Nobody confirmed" in run.report["halted"]
        assert not set(lab["node1"].pids()) & set(old)
