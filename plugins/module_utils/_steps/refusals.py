"""What can be known to be wrong with a wanted server before anything is drained. Nothing here touches a disk."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator

from .._serving.facts import ENGINE_NAMES, Answer, Facts
from .._serving.tls import NEEDS_CA


@dataclass(frozen=True)
class Wanted:
    """What is known of the server that a plan would start."""

    answer: Answer
    final: bool = True  # the answer will still be valid after patching
    dispatches: bool = True  # the patch prefill_dispatch is selected
    port: int | None = None  # the port that we will connect to, if the server must bind that very port
    trusted: bool = False  # bi100_tls_ca is set


def unreachable(answer: Answer, trusted: bool) -> Iterator[str]:
    """Yield each reason why we couldn't connect to such a server. This also applies to a rollback's release."""
    if answer.portless:
        yield f"With {answer.portless} the server has no HTTP port, so it can't be drained or judged."
    if answer.tls and not trusted:
        yield f"The server's command turns on TLS (--ssl-certfile). {NEEDS_CA}"
    if answer.tls and answer.client_certs:
        yield "The server's command requires client certificates (--ssl-cert-reqs 2), and we have none to show."


def objections(wanted: Wanted) -> Iterator[str]:
    """Yield each reason why the server couldn't start, or couldn't be judged."""
    answer = wanted.answer
    yield from unreachable(answer, wanted.trusted)
    if wanted.port and answer.port and wanted.port != answer.port:
        yield f"bi100_service_port is {wanted.port}, but the server's command makes it listen on {answer.port}."
    if wanted.final and answer.stage == "flags":
        engine = ENGINE_NAMES[answer.engine]
        yield f"{engine} refuses the server's command: {answer.error}. Check bi100_service_command."
    never_reads_the_cache = answer.facts and not (answer.facts.chunked or answer.facts.prefix_caching)
    if wanted.final and wanted.dispatches and never_reads_the_cache:
        yield (
            "No request would reach forward_prefix, so none could show which kernel serves. Give the server "
            "--enable-chunked-prefill or --enable-prefix-caching, or leave prefill_dispatch out of bi100_patches."
        )


def features(facts: Facts) -> set[str]:
    """Return the server's features, under the names that patches use to say when a fault is fatal."""
    has = {"chunked_prefill": facts.chunked, "prefix_caching": facts.prefix_caching, "several_ranks": facts.ranks > 1}
    return {name for name, holds in has.items() if holds}
