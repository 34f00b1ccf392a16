"""The page of real runs, in Chromium. The commands that it offers are run as it gives them."""

import json
import os
import shlex
import signal
import socket
import subprocess

import pytest

from lab import processes
from tests.support import playbook
from tests.support.browser import CHROMIUM, PHONE, browser
from tests.support.toy_fleet import toy_fleet

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
SECRET = "sk-not-for-reports"


class Operator:
    def __init__(self, fleet, chromium):
        self.fleet, self.chromium, self.reports = fleet, chromium, fleet.folder / "reports"

    def page(self, name="latest"):
        page = self.chromium.open(self.reports / f"{name}.html", width=PHONE)
        assert page.complaints() == []
        assert page.js("document.documentElement.scrollWidth") <= PHONE
        return page

    def latest(self):
        return json.loads((self.reports / "latest.json").read_text())

    def run(self, command):
        env = {**os.environ, "PATH": f"{playbook.BIN}:{os.environ['PATH']}"}
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "check": False}
        done = subprocess.run(["sh", "-c", command], cwd=playbook.ROOT, env=env, **options)
        assert done.returncode == 0, done.stdout + done.stderr

    def want(self, release):
        self.fleet.common["bi100_service_env"] = {"TOY_RELEASE": release}


def test_a_plan_an_interrupted_upgrade_and_a_failed_one_lead_to_a_fleet_that_serves(tmp_path):
    with toy_fleet(tmp_path / "my fleet", "a", "b") as fleet, browser(tmp_path / "profile") as chromium:
        operator = Operator(fleet, chromium)
        for act in (plan_and_roll, interrupt_and_resume, fail_and_audit):
            act(operator, fleet)


def plan_and_roll(operator, fleet):
    operator.want("r1")
    fleet.common["bi100_patches"] = ["limit"]
    secrets = {"bi100_notify_url": f"http://127.0.0.1:{fleet.ports['a']}/{SECRET}"}
    fleet.play("plan", **secrets).passed()
    page = operator.page()
    assert page.texts("h1")[0].startswith("Plan: 2 of 2 nodes would change")
    assert "Patches added: limit" in page.texts("#changes")[0]
    assert "not reached" not in page.js("document.querySelector('main').textContent")
    assert "-e bi100_notify_url" in page.texts("#steps")[0]
    assert not [path for path in operator.reports.glob("*.*") if SECRET in path.read_text()]
    secrets_file = fleet.folder / "secrets.json"
    secrets_file.write_text(json.dumps(secrets))
    operator.run(page.texts("code")[-1].replace("YOUR_SECRET_VARIABLES.yml", shlex.quote(str(secrets_file))))
    assert fleet.serves() == {"a": "r1", "b": "r1"}
    assert operator.page().texts("h1") == ["2 of 2 nodes upgraded"]


def interrupt_and_resume(operator, fleet):
    """A request that stays open keeps the second wave in its drain."""
    operator.want("r2")
    fleet.play("site", "--list-hosts").passed()  # writes the inventory
    (hold := fleet.folder / "b/hold").touch()
    with socket.create_connection(("127.0.0.1", fleet.ports["b"])) as request:
        request.sendall(b"GET /hold HTTP/1.0\r\n\r\n")
        with playbook.start("site", fleet.inventory) as process:
            try:
                processes.wait_until(lambda: operator.latest()["nodes"]["b"]["outcome"] == "in_progress", "b", 300)
                page = operator.page()
                assert page.texts("h1") == ["The rollout is in progress: 1 of 2 nodes done"]
                assert (page.texts(".bad"), operator.latest()["ok"]) == ([], False)
            finally:
                os.killpg(process.pid, signal.SIGINT)
                hold.unlink()  # a worker that Ansible was just starting misses the signal, and goes on with its drain
                request.close()
                process.communicate()
    processes.wait_until(lambda: operator.latest()["interrupted"], "the last report", 60)
    page = operator.page()
    assert page.texts("h1") == ["The rollout was interrupted: 1 of 2 nodes is out of service"]
    assert page.texts(".step:first-of-type a") == ["b"]
    resume = page.texts("code")[0]

    fleet.play("plan").passed()
    assert operator.page().texts("h1") == ["Plan: 1 of 2 nodes would change, and 1 is out of service"]

    operator.run(resume)
    assert fleet.serves() == {"a": "r2", "b": "r2"}
    page = operator.page()
    assert (page.texts("h1"), page.texts("#steps")) == (["1 of 2 nodes upgraded"], [])


def fail_and_audit(operator, fleet):
    """A stray module keeps the server from starting on either release."""
    operator.want("r3")
    (stray := fleet.folder / "a/socketserver.py").write_text("raise SystemExit('The disk is on fire')")
    output = fleet.play("site", bi100_keep_reports=2).failed().output
    assert output.count("The disk is on fire") == 2  # of the new release, and of the rollback
    assert "fatal:" not in output.partition("The disk is on fire")[2]
    assert len(list(operator.reports.glob("2*"))) == 4
    page = operator.page()
    assert page.texts("h1") == ["The rollout halted: 1 of 2 nodes is out of service"]
    assert "The disk is on fire" in page.texts(".step")[0]
    assert "TOY_RELEASE: r2 → r3" in page.texts("#changes")[0]
    assert page.texts("#totals .legend")[0].split() == ["1", "failed", "1", "not", "reached"]

    fleet.play("audit").failed()
    page = operator.page("audit")
    assert page.texts("h1") == ["Audit: 1 of 2 nodes needs attention, and 1 is out of service"]
    logs, start = page.texts(".step:first-of-type code")
    stray.unlink()
    operator.run(logs)
    assert list(operator.reports.glob("bundles/a-*.tar.gz"))
    operator.run(start)
    assert fleet.serves() == {"a": "r3", "b": "r2"}
