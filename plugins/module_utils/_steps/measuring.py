"""Time a drained server on the requests that the controller sends."""

from __future__ import annotations

import contextlib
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

KEEPS_PROMPTS = (
    "The server logs its prompts where they can't be erased, such as in the journal or a container's log, so "
    "bi100_workload would stay on the node. First roll out a command that logs none, as with --disable-log-requests."
)


@dataclass(frozen=True)
class Work:
    requests: Sequence[Mapping[str, Any]]
    seconds: float
    chooses: bool  # which of the requests fit into that time
    token_key: str


def gate_session(node: Node, process: Process) -> GateSession:
    settings = node.settings.read(GateSettings)
    return GateSession(node, node.service, process, settings, baselines.of(node.releases.last_good).weights)


def bars(exam: GateSession) -> safety.Bars:
    """Return what the server must not be asked."""
    return safety.bars(exam._build())


def server_words(node: Node) -> Sequence[str]:
    """Return the server's own command, also where a wrapper starts it."""
    return node.invocation.words if node.invocation else node.launch.server_command


def would_keep_prompts(node: Node, server: Process) -> bool:
    """Return whether the node's release logs its prompts, and that server's log can't be erased."""
    version = node.facts.version if node.facts and command.is_vllm(server.command()) else ""
    return privacy.logs_prompts(server_words(node), version) and not privacy.can_erase(server)


def measure(node: Node, work: Work) -> Result:
    """Return the server's samples and what else it shows. Raise `Failure` if it doesn't survive them."""
    process, client = node.running().process, node.service.client
    if not process:
        raise Failure(f"Nothing listens on port {node.launch.port}.")
    settings, processes = node.settings.read(GateSettings), node.service.processes(process)
    exam = gate_session(node, process)
    barred = bars(exam)
    if barred.long_prompt:
        raise Failure(f"The workload isn't safe for this server: {barred.long_prompt}.", unsafe=True)
    requests = [TimedRequest(**request) for request in work.requests]
    is_private = any(request.body for request in requests)
    if is_private and would_keep_prompts(node, process):
        raise Failure(KEEPS_PROMPTS, unsafe=True)
    sender = Sender(
        client,
        work.token_key,
        settings.request_timeout + settings.compile_timeout,
        waited=lambda: watch.waited(processes),
        decode_limit=settings.decode_limit if barred.long_decode else None,
    )
    turns: list[Turn] = []
    with privacy.erasing(process) if is_private else contextlib.nullcontext():
        try:
            watch.watching(
                lambda: turns.append(sender.measure(requests, work.seconds, work.chooses)), processes, exam.log
            )
        except Failure as failure:
            raise Failure(str(exam.with_traceback(failure)), died=True) from None
        timers = evidence.timers(exam.log())
    ranks = [evidence.Evidence.load(record) for record in node.runtime.evidence(processes)]
    return {
        **asdict(turns[0]),
        "generation": node.on_disk,
        "kv_tokens": profile.kv_tokens(profile.metrics_page(client)),
        "kernels": {"prefill": evidence.summary(ranks).kernel, "decode": evidence.decode(ranks).kernel},
        "timers": timers,
    }
