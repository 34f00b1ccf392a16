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
    final: bool = True  # the engine was asked on the files that it will run, or on ones that read flags alike
    dispatches: bool = True
    port: int | None = None  # at which we look for it, where that must be the one that it binds
    trusted: bool = False  # the site has named an authority


def unreachable(answer: Answer, trusted: bool) -> Iterator[str]:
    """Yield why we couldn't talk to such a server. This holds for a release to return to as well."""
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
    """Return the server's features, in the words with which patches say when a fault is fatal."""
    has = {"chunked_prefill": facts.chunked, "prefix_caching": facts.prefix_caching, "several_ranks": facts.ranks > 1}
    return {name for name, holds in has.items() if holds}
