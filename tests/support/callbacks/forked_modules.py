"""Where BI100_FORK_MODULES is set, a local node's modules run in forks of one Python, and not each in a new one.

Starting Python and importing a module is most of what a call costs. The module's code and its arguments are the same.
A node with another interpreter, `become` or `environment` gets its modules in the usual way, as do those over SSH.
"""

import ast
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile

from ansible import constants
from ansible.plugins.callback import CallbackBase
from ansible.plugins.loader import connection_loader

SERVER = Path(__file__).resolve().parents[1] / "module_server.py"
ADDRESS = f"{constants.DEFAULT_LOCAL_TMP}/modules"  # in a folder that only this user may enter
PLAIN_PYTHON = re.compile(r"/bin/sh -c '(/\S+)/python[\d.]* && sleep 0'")
ARGUMENT = re.compile(rb"(?m)^(module_fqn|profile|params)=(.*),$")  # of the call that ends a packed module


def call_of(command, packed):
    """Return the module's name and arguments if a fork can stand in for this command, and else None."""
    python = PLAIN_PYTHON.fullmatch(command)
    if not (packed and python and Path(python[1]).resolve() == Path(sys.executable).parent.resolve()):
        return None
    call = {name.decode(): ast.literal_eval(value.decode()) for name, value in ARGUMENT.findall(packed)}
    return call if call["module_fqn"].startswith("ansible_collections.bi100.") else None


def run_in_a_fork(call):
    with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
        os.pwrite(stdin.fileno(), json.dumps(call).encode(), 0)
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answer:
            connection.connect(ADDRESS)
            socket.send_fds(connection, [b"."], [stdin.fileno(), stdout.fileno(), stderr.fileno()])
            status = answer.read() or b"\1"
        stdout.seek(0)
        stderr.seek(0)
        return status[0], stdout.read(), stderr.read()


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "forked_modules"

    def __init__(self):
        super().__init__()
        if not os.environ.get("BI100_FORK_MODULES"):
            return
        with socket.create_server(ADDRESS, family=socket.AF_UNIX) as listener:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self.server = subprocess.Popen([sys.executable, SERVER, str(os.getpid())], stdin=listener, **quiet)
        local = connection_loader.get("local", class_only=True)
        usual = local.exec_command

        def exec_command(connection, cmd, in_data=None, sudoable=True):
            call = call_of(cmd, in_data)
            return run_in_a_fork(call) if call else usual(connection, cmd, in_data, sudoable)

        local.exec_command = exec_command
