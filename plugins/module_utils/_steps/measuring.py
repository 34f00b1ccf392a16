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
_LOG_LAG_S = 0.5  # after which the journal or a container's log has what the server wrote


@dataclass(frozen=True)
class Work:
    requests: Sequence[Mapping[str, Any]]
    seconds: float
    chooses: bool  # which of the requests fit into that time
    token_key: str


def gate_session(node: Node, process: Process) -> GateSession:
    settings = node.settings.read(GateSettings)
    return GateSession(node, node.service, process, settings, baselines.of(node.releases.last_good).weights)


def bars(session: GateSession) -> safety.Bars:
    """Return what the server must not be asked."""
    return safety.bars(session._build())


def server_words(node: Node) -> Sequence[str]:
    """Return the server's own command, also where a wrapper starts it."""
    return node.invocation.words if node.invocation else node.launch.server_command


def generates(node: Node) -> bool:
    """Return whether the node's release generates text. A completion may kill a server that doesn't."""
    if node.facts and not node.facts.generates:
        return False
    baseline = baselines.of(node.releases.last_good)
    return bool(baseline.answers) or not baseline.has_answered


def how_to_silence(node: Node, server: Process) -> str:
    """Return the change to the release's command without which that server's log would keep prompts, if any."""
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
        f"a terminal, where they can't be erased. {remedy}, and roll out that change first, with site.yml. To do "
        "without your own requests, add -e '{bi100_workload: null}'."
    )


def _check_privacy(node: Node, server: Process, sender: Sender) -> None:
    """Fail if the server's log would keep prompts. A made-up one shows that where the command doesn't."""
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
    """Return the server's samples and what else it shows. Raise `Failure` if it doesn't survive them."""
    process = node.running().process
    if not process:
        raise Failure(f"Nothing listens on port {node.launch.port}.")
    if not generates(node):
        raise Failure(GENERATES_NOTHING, unsafe=True)
    session = gate_session(node, process)
    barred = bars(session)
    if barred.long_prompt:
        raise Failure(f"The workload isn't safe for this server: {barred.long_prompt}.", unsafe=True)
    settings = session.settings
    client = node.service.client
    processes = node.service.processes(process)
    sender = Sender(
        client,
        work.token_key,
        settings.request_timeout + settings.compile_timeout,
        waited=lambda: watch.waited(processes),
        decode_limit=settings.decode_limit if barred.long_decode else None,
    )
    requests = [TimedRequest(**request) for request in work.requests]
    is_private = any(request.body for request in requests)
    if is_private:
        _check_privacy(node, process, sender)
    turns: list[Turn] = []
    with privacy.erasing(process) if is_private else contextlib.nullcontext():
        try:
            watch.watching(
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
