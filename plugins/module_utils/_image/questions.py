"""The commands `bi100 status`, `bi100 answers` and `bi100 idle`."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from typing import Any, Sequence

from .._base import procs, redact
from .._base.errors import Failure
from .._base.procs import Process
from .._gate import evidence, rows
from .._gate.evidence import Evidence
from .._gate.records import Baseline
from .._gate.requests import Scope
from .._probing.records import ProbeRecord
from .._serving import connections
from .._serving.launch import Launch
from .._steps import idle as draining
from .._steps import old_release
from . import configuration, instance
from .place import node_for, node_of
from .standing import FAILED, PASSED, GateRecord, standing


def status() -> dict[str, Any]:
    """Return the container's state in the form of a node's report, plus the `state` that `bi100 ready` would give."""
    store = instance.store()
    server = instance.server()
    now = standing(store)
    record = GateRecord.read(store)
    shown: dict[str, Any] = {
        "outcome": {PASSED: "unchanged", FAILED: "failed"}.get(now.state, "not_reached"),
        "message": now.reason,
        "state": now.state,
        "wave": None,
        "generation": None,
        "patches": {},
        "prefill": evidence.Prefill(now.reason).dump(),
        "checks": ProbeRecord.read(store).checks,
        "gate": [],
    }
    if record.process == server or now.state == FAILED:
        shown.update({key: value for key, value in record.result.items() if key not in ("baseline", "serving")})
    try:
        node = node_of(server) if server else node_for(Launch(command=["bi100"], env=os.environ, dir=os.getcwd()))
        shown.update({key: node.plan.summary()[key] for key in ("patches", "installs", "drift", "lost")})
        shown["generation"] = node.plan.current
        # Read the workers' records of their kernels again, since a worker may have abandoned a kernel after the gate.
        if server and shown["prefill"]["path"] != "unknown":
            ranks = [*map(Evidence.load, node.runtime.evidence(procs.family([server])))]
            if ranks:
                shown.update(prefill=evidence.summary(ranks).dump(), decode=evidence.decode(ranks).dump())
    except Failure as failure:
        shown["notes"] = [configuration.message_for_user(failure)]
    return dict(redact.result(shown, redact.secrets_in(os.environ)))


def answers() -> dict[str, Any]:
    """Return the server's answers to the gate's prompts as a dumped `Baseline`, or the `reason` why there are none.

    If the server has passed its gate, the recorded answers are used, and only missing ones are requested. This writes
    nothing, so it also works in an image that isn't baked.
    """
    store = instance.store()
    server = instance.server()
    if not server:
        return {"reason": standing(store).reason}
    try:
        record = GateRecord.read(store)
        if not (record.state == PASSED and record.process == server):
            return _ask(server, Baseline()).dump()
        known = Baseline.load(record.result["baseline"], "this server")
        if _lacks_something(known):
            known = old_release.merge_baselines(known, _ask(server, known))
        # Check `wants_key` now, since a record that an earlier release of this program wrote lacks it.
        return {**known.dump(), "wants_key": node_of(server).service.client.wants_key()}
    except (Failure, OSError) as error:
        return {"reason": configuration.message_for_user(error, server.command())}


def _lacks_something(record: Baseline) -> bool:
    """Return whether recorded answers are incomplete.

    They are if they hold only the few requests of the survey that later waves get, or lack the long decodes that
    `same_answers` compares.
    """
    few_rows = {row.name for row in rows.ALL if row.every_wave}
    is_short = all(recorded.row in few_rows for recorded in record.rows.values())
    lacks_decodes = configuration.values()["same_answers"] and not record.decodes
    return bool(record.answers and (is_short or lacks_decodes))


def _ask(server: Process, known: Baseline) -> Baseline:
    """Send the gate's prompts to the server while it serves clients. `known` holds its answers so far."""
    node = node_of(server)
    running = node.running()
    if not (running.process and node.service.listener() and node.service.client.healthy()):
        raise Failure("The server doesn't answer /health.")
    patched = bool(running.generation)
    return old_release.answers_of(node, node.service, running.process, known, patched, Scope.IN_SERVICE)


def idle(settle: float, hook: Sequence[str]) -> int:
    """Prepare the server for a stop, and return the hook's exit status.

    This asks the server to close its connections, runs the hook, sleeps for `settle` seconds, and waits until no
    request is open. It waits for the requests even if the hook fails.
    """
    if server := instance.server():  # first, so that clients move to other servers while routing catches up
        connections.ask_to_end(server)
    try:
        status = subprocess.call(hook) if hook else 0
    except OSError as error:
        print(f"bi100 idle: Can't run {hook[0]}: {error.strerror}.", file=sys.stderr)
        status = 127
    time.sleep(settle)
    server = instance.server()
    if not server and instance.unseen():
        raise Failure(standing(instance.store()).reason)
    left = draining.wait(node_of(server), spent=0, by_connections=True) if server else 0
    print(f"{left} requests are still open." if left else "No request is open.")
    return status
