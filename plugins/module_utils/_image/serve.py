"""`bi100 serve`: check the cards, probe the kernels, and then exec the server's command."""

from __future__ import annotations

import contextlib
import os
import pkgutil
import signal
import subprocess
import sys
from dataclasses import replace
from typing import Any, Mapping, NoReturn, Sequence

from .._base import procs
from .._base.errors import Failure, Refusal
from .._base.machine import Machine
from .._base.names import STATE
from .._base.procs import Process
from .._base.store import Store
from .._serving.command import of_process, option
from .._serving.launch import MARKER, Launch, with_key, without_key
from .._serving.list_servers import engine_of, wait_behind_wrapper
from .._steps import probe
from . import configuration, instance
from .place import launch_of, node_for

CARDS = "cards.txt"  # the card check's source, beside this file in the program's zip


def entrypoint_command(arguments: Sequence[str]) -> list[str]:
    """Return the command that the base image would run with these arguments."""
    base = Store(STATE).load("base")
    if not base:
        raise Refusal(
            "This image doesn't know its base's entrypoint, since it was built from a build context. Leave out "
            "--entrypoint, and give the server's whole command after --."
        )
    return [*base["entrypoint"], *(arguments or base["cmd"])]


def become(command: Sequence[str]) -> NoReturn:
    """Check the cards and probe the kernels, and then replace this process with the server's command.

    If that command is itself `bi100 serve`, the checks are left to it.
    """
    if not command:
        raise Refusal("Give the server's command after --.")
    myself = procs.find(os.getpid()) or Process(pid=0, start=0)
    env = myself.environment()  # read from /proc, since Python may add a locale to os.environ
    if not instance.is_serve(command):
        # A container's first process ignores these signals unless it has handlers for them.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda received, _: sys.exit(128 + received))
        env = _prepare(command, env)
        command = with_its_key(command, env, configuration.values()["python"])
        instance.store().save("serve", {"process": [myself.pid, myself.start]})
    # Python ignores these signals, and the server would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        raise Refusal(f"Can't run {command[0]}: {error.strerror}.") from None


def with_its_key(command: Sequence[str], env: Mapping[str, str], python: str) -> Sequence[str]:
    """Return the command to execute.

    SGLang doesn't read the API key's variable. So unless its command has --api-key, it is started through the launcher
    `sglang_key`.
    """
    if engine_of(command) != "sglang" or option(command, "--api-key"):
        return command
    return Launch(**with_key(command, env, python)).program()


def _say(text: str) -> None:
    print("bi100:", configuration.message_for_user(text), file=sys.stderr, flush=True)


def _prepare(command: Sequence[str], given: Mapping[str, str]) -> dict[str, str]:
    """Check the cards, probe the kernels, and return the environment to start the server with.

    The variables in `given`, which are the container's own, override both the baked bi100_env and the patches'
    variables.
    """
    settings = configuration.values()
    env = {**settings["env"], **given}
    instance.store().save("serve", {})  # first, so that a folder which can't be written shows at once
    if engine_of(command) or of_process(command):
        launch = Launch(**without_key(command, env), dir=os.getcwd())
    else:
        launch = _launch_behind_wrapper(Launch(command=command, env=env, dir=os.getcwd()), settings["load_timeout"])
    node = node_for(launch)
    node.check_as_baked()
    patch_env = node.patch_env()
    script = (pkgutil.get_data(str(__package__), CARDS) or b"").decode()
    node = node_for(replace(launch, env={**patch_env, **launch.env}), hung=(), card_script=script)
    _say(f"Generation {node.plan.current}. Checking the cards, and probing the kernels that have no verdict.")
    node.runtime.prepare("")
    with node.place.probe_store.locked():  # containers that share the folder take turns
        _say_paths(probe.probe(node).checks)
    return {**patch_env, **env}


def _say_paths(checks: Mapping[str, Any]) -> None:
    """Print for each probed patch which kind of kernel will serve (its path), and each kernel's verdict."""
    for name, check in checks.items():
        verdicts = ", ".join(f"{kernel['kernel']} {kernel['verdict']}" for kernel in check["kernels"])
        _say(f"{name}: the path is {check['path']}: {check['reason']} ({verdicts}).")


def _launch_behind_wrapper(wrapper: Launch, timeout: float) -> Launch:
    """Return the launch of the server that a wrapper starts.

    This runs the wrapper until the server's process appears, and then ends all of its processes. The server hasn't used
    a card by then.
    """
    _say(f"Running {wrapper.command[0]} until it starts the server, to see its command.")
    folder = str(instance.store().folder)
    marker = (MARKER, folder)  # a variable, by which we find the wrapper's orphans too
    child = Machine().spawn(wrapper.command, wrapper.context(**{MARKER: folder}), stdin=subprocess.DEVNULL)
    root = procs.find(child.pid)
    roots = [root] if root else []

    def find_launch() -> Launch | None:
        """Return the launch of the server that the wrapper has started, or None if none shows yet."""
        for process in procs.oldest_first(procs.family(roots, marker)):
            # A program with a --model may be a server that embeds vLLM, or only a helper such as a download. It counts
            # only if the wrapper has replaced itself with it by `exec`.
            if engine_of(process.command()) or (process in roots and of_process(process.command())):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    return _examined_launch(process)
        return None

    def wrapper_runs() -> bool:
        return bool(procs.family(roots, marker))

    try:
        if launch := wait_behind_wrapper(find_launch, wrapper_runs, timeout):
            return launch
        if wrapper_runs():
            raise Failure(f"{wrapper.command[0]} started no vLLM or SGLang in {timeout:g} s (bi100_load_timeout).")
        raise Failure(f"{wrapper.command[0]} ended with status {child.wait()} before it started vLLM or SGLang.")
    finally:
        procs.end(procs.family(roots, marker), 5)
        # Reap the wrapper's orphans, which become our children if we are the container's first process.
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _examined_launch(server: Process) -> Launch:
    """Return the server's launch, and refuse a server that runs as another user."""
    try:
        return launch_of(server)
    except PermissionError:
        raise Refusal(
            "The command starts its server as another user, whose processes can't be examined. Run the container as "
            "that user, or have the script run `bi100 serve` after it has changed the user."
        ) from None
