"""Runs the modules of one playbook in forks of a Python that has imported them. See callbacks/forked_modules.py.

Its standard input is a listening socket, and it ends with the process whose id is its argument.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from ansible.module_utils._internal._ansiballz import _loader

ROOT = Path(__file__).resolve().parents[2]


def import_modules():
    sys.path[0] = str(ROOT / "collections")
    for path in ROOT.glob("plugins/modules/*.py"):
        name = f"ansible_collections.bi100.fleet.plugins.modules.{path.stem}"
        importlib.import_module(name)
        del sys.modules[name]  # a call runs it as a program, and needs only its imports to be there
    gc.freeze()


def reap(*_):
    """Wait for the forks that have ended. With the signal ignored, their CPU time would be counted nowhere."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_for_a_call(playbook):
    """Return the call's connection, in a process of its own."""
    listener, ended = socket.socket(fileno=0), os.pidfd_open(playbook)
    signal.signal(signal.SIGCHLD, reap)
    while ended not in select.select([listener, ended], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()  # as Ansible's worker has done
            listener.detach()
            return connection
        connection.close()
    sys.exit()


def run(connection):
    """The caller sends the three standard files. It gets the exit status, and then waits for this process to end."""
    for number, descriptor in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    call, status = json.load(sys.stdin), connection.detach()
    try:
        parameters = call.pop("params").encode()
        _loader.run_module(json_params=parameters, modlib_path=sys.path[0], extensions={}, **call)
    except SystemExit as end:
        os.write(status, bytes([end.code or 0]))


if __name__ == "__main__":
    import_modules()
    run(fork_for_a_call(int(sys.argv[1])))
