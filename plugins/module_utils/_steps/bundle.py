"""Collect a node's state and logs for someone who can't log in to it. Reads only.

Secrets are masked, and clients' prompts are left out.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import platform
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

from .._base import logs, redact
from .._base.errors import Failure
from .._base.machine import answer, last_words
from .._places.container.machines import Image
from .._serving import list_servers
from .._serving.launch import KEY
from .._serving.service import Service
from .audit import audit
from .history import history
from .node import Node

PART_BYTES = 2 << 20
ALL_BYTES = 32 << 20
LOG_LINES = 10000
# `environment` and `inputs` are left out, since their secrets can't be masked reliably.
_SERVER_STATE = ("*.json", "lock/*.json")
_SHARED_STATE = ("*.json", "runtime/verdicts/*.json", "runtime/evidence/*.json")
# JSON keys whose lists hold the user's command words, among which may be secrets.
_COMMAND_KEYS = re.compile("command|options|cmd|args|entrypoint|env", re.I)
_PACKAGES = """
import importlib.metadata, json, sys
packages = reversed(list(importlib.metadata.distributions()))
versions = {str(package.metadata["Name"]): package.version for package in packages}
print("\\nBI100", json.dumps({"python": sys.version, "packages": dict(sorted(versions.items()))}))
"""


@dataclass(frozen=True)
class Reported:
    """What the action adds to the settings: the report of the last run on this node."""

    last_run: Any = None


def bundle(node: Node) -> dict[str, Any]:
    """Return the bundle's files as `parts`, and under `missing` the reason for each file that is left out.

    The node may be broken in any way, so a part that can't be read never fails the bundle.
    """
    contents: dict[str, Any] = {}
    missing: dict[str, str] = {}
    for name, read in _parts(node, missing):
        with _noting_errors(missing, name):
            contents[name] = read()
    variables = [KEY, *node.secret_variables()]
    secrets = {*node.secrets(), *_secrets(contents, variables)}
    with contextlib.suppress(OSError):
        for server in list_servers.servers():
            secrets.update(_secrets({"env": server.environment(), "command": server.command()}, variables))
    # A log may show a multi-line secret line by line. Very short lines would mask ordinary text.
    secrets |= {line for secret in secrets for line in secret.splitlines() if len(line) > 7}
    parts = {}
    room = ALL_BYTES
    for name, value in contents.items():
        masked = redact.deep(value, secrets)
        text = masked if isinstance(masked, str) else json.dumps(masked, indent=1) + "\n"
        if len(text) > room:
            missing[name] = f"A bundle holds at most {ALL_BYTES >> 20} MiB."
        else:
            parts[name] = text
            room -= len(text)
    return {"parts": parts, "missing": {name: redact.text(cause, secrets) for name, cause in missing.items()}}


@contextlib.contextmanager
def _noting_errors(missing: dict[str, str], name: str) -> Iterator[None]:
    """Catch any error of the block, and note it in `missing` as the reason why that part isn't there."""
    try:
        yield
    except Exception as error:  # damaged state can raise anything, and must still give a bundle
        missing[name] = str(error) if isinstance(error, (Failure, OSError)) else f"{type(error).__name__}: {error}"


def _parts(node: Node, missing: dict[str, str]) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield the name of each file of the bundle, with the function that reads it. Errors are added to `missing`."""
    live = node
    with contextlib.suppress(Exception):  # each part that needs `live` will fail with its own reason
        live = node.as_it_runs()
    yield "settings.json", lambda: json.loads(json.dumps(asdict(node.place.settings)))
    if node.settings.read(Reported).last_run:
        yield "last_run.json", lambda: _without_prompts(node.settings.read(Reported).last_run)
    yield "audit.json", lambda: audit(live)
    yield "releases.json", lambda: history(node)["releases"]
    yield "processes.json", lambda: _describe_processes(live.present)
    yield "evidence.json", lambda: live.runtime.evidence(live.present.processes(live.present.listener()))
    yield "system.json", lambda: {"system": platform.platform(), "release": Path("/etc/os-release").read_text()}
    yield "versions.json", lambda: _versions(live)
    yield "cards.txt", lambda: _cards(live)
    with _noting_errors(missing, "container.json"):
        machine = live.place.machine
        if isinstance(machine, Image):
            yield "container.json", lambda: machine.record
    yield "logs/server.log", lambda: _log(live)
    with _noting_errors(missing, "state"):
        server_folder = node.store.folder
        shared_folder = node.place.store.folder
        # This raises if we may not read the folder, whereas glob() would silently find nothing.
        os.listdir(server_folder if os.path.exists(server_folder) else shared_folder)
        for path in server_folder.glob("server.log.1"):
            yield "logs/server.log.1", functools.partial(_tail, path)
        for folder, patterns in ((server_folder, _SERVER_STATE), (shared_folder, _SHARED_STATE)):
            for pattern in patterns:
                for path in sorted(folder.glob(pattern)):
                    yield f"state/{path.relative_to(shared_folder)}", functools.partial(_document, path)
        yield "marks.json", lambda: sorted(path.name for path in shared_folder.glob("runtime/marks/*"))


def _secrets(value: Any, variables: Sequence[str]) -> Iterator[str]:
    """Yield the secrets of every launch, process and container in some JSON, since an old log may hold an old key."""
    if isinstance(value, list):
        for item in value:
            yield from _secrets(item, variables)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name == "env" and isinstance(item, dict):
                candidates = [item.get(variable) for variable in variables] + list(redact.secrets_in(item))
                yield from filter(None, candidates)
            elif isinstance(item, list) and _COMMAND_KEYS.search(name):
                yield from redact.secrets_in(env={}, command=[str(word) for word in item])
            yield from _secrets(item, variables)


def _without_prompts(report: Any) -> Any:
    """Return a report without clients' prompts, which earlier releases of the collection left in quoted logs.

    In each string, the first line is taken as the message and the rest as a quoted log.
    """
    if isinstance(report, dict):
        return {name: _without_prompts(value) for name, value in report.items()}
    if isinstance(report, list):
        return [_without_prompts(value) for value in report]
    if not isinstance(report, str):
        return report
    message, newline, log = report.partition("\n")
    return message + newline + logs.shareable(log, from_start=True)


def _document(path: Path) -> Any:
    """Return the contents of a JSON file of the state folder."""
    if path.stat().st_size > ALL_BYTES:
        raise Failure(f"It is larger than {ALL_BYTES >> 20} MiB.")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise Failure(f"It is damaged ({error}), so its secrets can't be told from the rest.") from None


def _last_lines(text: str) -> str:
    """Return the end of a text that fits one part. Only whole lines are kept: half a secret wouldn't be masked."""
    if len(text) < PART_BYTES:
        return text
    whole_lines = text[-PART_BYTES:].partition("\n")[2]
    return "[Earlier lines are left out.]\n" + whole_lines


def _tail(path: Path) -> str:
    """Return the end of a log file, without clients' text."""
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - 4 * PART_BYTES))
        return _last_lines(logs.shareable(stream.read().decode(errors="replace")))


def _log(node: Node) -> str:
    """Return the end of the server's log. For a server that was started by hand, read the file behind its stdout."""
    try:
        service = node.place.service(node.present.last_launch())
    except Failure:
        service = node.place.service(node.declared)
    service.manager.log_lines = LOG_LINES
    with contextlib.suppress(Failure):
        server = service.listener() or service.loader()
        if server and not service.manager.owns(server):
            output = Path(f"/proc/{server.pid}/fd/1")
            if output.is_file():
                return _tail(output)
    text = service.manager.shareable_log()
    if not text:
        raise Failure("The server has no log that we know of. Name its file in bi100_service_log.")
    return _last_lines(text)


def _describe_processes(service: Service) -> list[dict[str, Any]]:
    """Describe the server's processes, oldest first."""
    processes = service.processes(service.listener() or service.loader())
    return [
        {
            "pid": process.pid,
            "parent": process.parent,
            "started": round(process.started_at()),
            **{name: " ".join(process.status(name)) for name in ("State", "Uid", "VmRSS")},
            "command": process.command(),
            "env": process.environment(),
        }
        for process in sorted(processes, key=lambda process: process.start)
    ]


def _versions(node: Node) -> Any:
    """Return the versions of the service's Python and of its packages."""
    python = node.place.settings.python
    done = node.place.machine.run([python, "-B", "-c", _PACKAGES], node.declared.context())
    return answer(done, f"{python} can't list its packages")


def _cards(node: Node) -> str:
    """Return the output of ixsmi, the vendor's tool that lists the cards."""
    try:
        done = node.place.machine.run(["ixsmi"], node.declared.context(), timeout=15)
    except Failure:
        raise Failure("ixsmi can't be run with the service's environment, or gave no answer within 15 s.") from None
    if done.returncode:
        raise Failure(f"ixsmi failed: {last_words(done)}")
    return _last_lines(done.stdout.decode(errors="replace"))
