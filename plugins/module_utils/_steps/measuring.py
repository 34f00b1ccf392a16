"""Time a drained server on the requests that the controller sends."""

from __future__ import annotations

import contextlib
import secrets
import time
from dataclasses import asdict, dataclass
from typing import Any, Mapping, Sequence

from .._base.errors import Failure
from .._base.procs import Process
from .._gate import evidence, profile, safety, watch
from .._gate.records import GateSettings
from .._measuring import privacy
from .._measuring.sender import Sender, Turn
from .._measuring.work import TimedRequest
from .._serving import command
from . import baselines
from .gate_session import GateSession
from .node import Node
from .request import Result

GENERATES_NOTHING = "The server generates no text, and only generated text is timed."
_LOG_LAG_S = 0.5  # the time that the journal or a container's log needs to show what the server wrote


@dataclass(frozen=True)
class Work:
    """What the action sends for one round of measurements."""

    requests: Sequence[Mapping[str, Any]]
    seconds: float  # the time budget
    chooses: bool  # this round decides which requests fit into the budget; later rounds repeat those
    token_key: str  # the secret key with which the answers' tokens are hashed


def gate_session(node: Node, process: Process) -> GateSession:
    settings = node.settings.read(GateSettings)
    return GateSession(node, node.service, process, settings, baselines.of(node.releases.last_good).weights)


def find_unsafe_requests(session: GateSession) -> safety.UnsafeRequests:
    """Return the kinds of request that are unsafe for this server, each with its reason."""
    return safety.find_unsafe_requests(session.engine_build())


def server_words(node: Node) -> Sequence[str]:
    """Return the server's own command, also where a wrapper starts it."""
    return node.invocation.words if node.invocation else node.launch.server_command


def generates(node: Node) -> bool:
    """Return whether the node's release generates text. A completion may kill a server that doesn't.

    A release counts as generating, unless the engine says otherwise, or its gate got replies but no generated text.
    """
    if node.facts and not node.facts.generates:
        return False
    baseline = baselines.of(node.releases.last_good)
    return bool(baseline.answers) or not baseline.has_answered


def how_to_silence(node: Node, server: Process) -> str:
    """Return advice on how to change the release's command so that its log keeps no prompts.

    The advice is empty if the log can be erased, or if the command doesn't show that prompts are logged.
    """
    if privacy.can_erase(server):
        return ""
    return privacy.how_to_silence(server_words(node), _vllm_version(node, server))


def _vllm_version(node: Node, server: Process) -> str:
    """Return the release's version of vLLM, or nothing for another engine."""
    if not command.is_vllm(server.command()):
        return ""
    if node.facts:
        return node.facts.version
    return next((tree.version for tree in node.plan.trees if tree.install.package == "vllm"), "")


def keeps_prompts(server_name: str, remedy: str) -> str:
    """Return the message for a server whose log would keep the workload."""
    return (
        f"bi100_workload would stay on the node: {server_name} logs its prompts to the journal, a container's log or "
        f"a terminal, where they can't be erased. {remedy}. To do without your own requests, "
        "add -e '{bi100_workload: null}'."
    )


def _check_privacy(node: Node, server: Process, sender: Sender) -> None:
    """Fail if the server's log would keep the user's prompts.

    The command may not show that, so a decoy prompt is also sent, and looked for in the log.
    """
    if privacy.can_erase(server):
        return
    if remedy := how_to_silence(node, server):
        raise Failure(keeps_prompts("the server", remedy), unsafe=True)
    manager = node.service.manager
    position = manager.log_position()
    decoy = secrets.token_hex(6)
    sender.send_decoy(decoy)
    time.sleep(_LOG_LAG_S)
    if manager.has_logged(decoy, position):
        remedy = "Its command doesn't show why. Switch that logging off in its config file or its code"
        raise Failure(keeps_prompts("the server", remedy), unsafe=True)


def measure(node: Node, work: Work) -> Result:
    """Send the workload, and return the timing samples with the server's generation, KV cache size and kernels.

    Raise `Failure` with `unsafe` if the workload must not be sent, and with `died` if the server doesn't survive it.
    The user's own prompts are erased from the server's log files afterwards.
    """
    process = node.running().process
    if not process:
        raise Failure(f"Nothing listens on port {node.launch.port}.")
    if not generates(node):
        raise Failure(GENERATES_NOTHING, unsafe=True)
    session = gate_session(node, process)
    unsafe_requests = find_unsafe_requests(session)
    if unsafe_requests.long_prompt:
        raise Failure(f"The workload isn't safe for this server: {unsafe_requests.long_prompt}.", unsafe=True)
    settings = session.settings
    client = node.service.client
    processes = node.service.processes(process)
    sender = Sender(
        client,
        work.token_key,
        settings.request_timeout + settings.compile_timeout,
        waited=lambda: watch.waited(processes),
        decode_limit=settings.decode_limit if unsafe_requests.long_decode else None,
    )
    requests = [TimedRequest(**request) for request in work.requests]
    is_private = any(request.body for request in requests)
    if is_private:
        _check_privacy(node, process, sender)
    turns: list[Turn] = []
    with privacy.erasing(process) if is_private else contextlib.nullcontext():
        try:
            watch.run_watched(
                lambda: turns.append(sender.measure(requests, work.seconds, work.chooses)), processes, session.log
            )
        except Failure as failure:
            raise Failure(str(session.with_traceback(failure)), died=True) from None
        timers = evidence.timers(session.log())
    ranks = [evidence.Evidence.load(record) for record in node.runtime.evidence(processes)]
    return {
        **asdict(turns[0]),
        "generation": node.on_disk,
        "kv_tokens": profile.kv_tokens(profile.metrics_page(client)),
        "kernels": {"prefill": evidence.summary(ranks).kernel, "decode": evidence.decode(ranks).kernel},
        "timers": timers,
    }
