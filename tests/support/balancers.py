"""What the tests of balancers and TLS share."""

import http.client
import os
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import Settings
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs

from lab import processes


@contextmanager
def toy_server(folder, *flags):
    """Gives its port."""
    port, program = processes.free_port(), Path(__file__).with_name("toy_server.py")
    with subprocess.Popen([sys.executable, program, "--port", str(port), *flags], cwd=folder) as server:
        try:
            processes.wait_until(lambda: processes.accepts(port), "the server")
            yield port
        finally:
            server.kill()


def start_by_hand(fleet, name):
    """Far cheaper than a first rollout. The fleet ends it with its other servers."""
    host = fleet.hosts[name]
    host["bi100_service_take_over"] = True
    command = ["setsid", "--fork", *host["bi100_service_command"]]
    env, quiet = {"PATH": os.defpath, **host["bi100_env"]}, subprocess.DEVNULL
    subprocess.run(command, cwd=host["bi100_service_dir"], env=env, stdout=quiet, stderr=quiet, check=True)
    processes.wait_until(lambda: processes.accepts(fleet.ports[name]), name)


def settings(**given):
    """As a module of the host `a` gets them."""
    values = {name.removeprefix("bi100_"): value for name, value in {**specs.DEFAULTS, **given}.items()}
    return Settings({**values, "name": "a", "run": "", "locked": False})


def get(port, path, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()
