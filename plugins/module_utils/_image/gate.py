"""The process that waits for the server to load, takes it through the gate, and records the result."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import replace
from typing import Any, Mapping

from .._base import redact
from .._base.errors import Failure
from .._base.procs import Process
from .._base.store import Store
from .._gate import acceptance
from .._steps import smoke
from . import configuration, expectation, instance
from .place import node_of
from .standing import FAILED, JUDGING, LOADING, PASSED, GateRecord


def hold(store: Store, server: Process) -> None:
    """Run the gate on the server and store the result, until that result is final or the server has gone.

    If `bi100 expect` hands over answers during a gate that passes, the gate runs again to compare with them.
    """
    record = GateRecord((server.pid, server.start))
    secrets = redact.secrets_in({**os.environ, **server.environment()}, server.command())
    while not record.settled(store) and instance.server() == server:
        try:
            record = _judge(store, server)
        except Exception as error:  # this process has no output, so every error must go into the record
            known = isinstance(error, (Failure, OSError))
            reason = configuration.message_for_user(error if known else f"The gate broke down: {error!r}")
            record = replace(record, state=FAILED, reason=reason, result=getattr(error, "details", {}))
        record = GateRecord(**redact.result(vars(record), secrets))
        record.write(store)
        if record.state in (PASSED, FAILED):
            _log(server, f"bi100: {record.state}: {record.reason}")


def _judge(store: Store, server: Process) -> GateRecord:
    """Wait for the server to load, run the gate, and return its record.

    A failed gate raises. If the server ends while it loads, the record keeps the state LOADING.
    """
    record = GateRecord((server.pid, server.start), LOADING)
    node = node_of(server)
    node.check_as_baked()
    acceptance.check(configuration.values()["accept"])
    service = node.service
    node.keep_answers()
    while not (service.client.healthy() and service.listener()):
        if GateRecord.read(store).state != LOADING:
            record.write(store)
        time.sleep(1)
        if instance.server() != server:
            return record
    replace(record, state=JUDGING).write(store)
    handed = store.load("expected")
    fleet = handed or expectation.read_answers_file()
    judged = node_of(server, is_canary=not fleet.get("canaries"), **fleet, **expectation.settings_of_the_rollout(fleet))
    result = smoke.verify(judged, drained=True)
    return GateRecord(
        record.server, PASSED, pass_message(result), bool(handed), service.address, service.launch.port, result
    )


def pass_message(result: Mapping[str, Any]) -> str:
    """Return the message for a passed gate.

    This raises if neither the completions nor the embeddings check has passed, since the gate has then proved nothing.
    """
    checks = {check["name"]: check for check in result["gate"]}
    if not any(checks[name]["outcome"] == "passed" for name in checks.keys() & {"completions", "embeddings"}):
        raise Failure(f"The server can't be proved. {checks['completions']['reason']}", **result)
    count = len([check for check in checks.values() if check["outcome"] == "passed"])
    prefill = result["prefill"]
    path = f"{prefill['path']} ({prefill['kernel'] or prefill['reason']})"
    compared = any(checks[name]["outcome"] == "passed" for name in ("baseline", "canary"))
    return (
        f"Generation {result['generation']} passed {count} checks, on the path {path}. "
        f"Its answers {'agree with' if compared else 'were not compared with'} another server's."
    )


def _log(server: Process, line: str) -> None:
    """Write a line to the server's standard error.

    On many platforms, the container's log is all that its owner sees.
    """
    with contextlib.suppress(OSError):
        descriptor = os.open(f"/proc/{server.pid}/fd/2", os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY)
        with open(descriptor, "ab") as log:
            log.write(f"{line}\n".encode(errors="replace"))
