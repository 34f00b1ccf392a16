"""What a server can be asked without harm. vLLM 0.6.3 has faults that an ordinary request sets off."""

from __future__ import annotations

from dataclasses import dataclass
from typing import AbstractSet


@dataclass(frozen=True)
class Build:
    """The engine as it is installed and started. `mended` names our patches whose faults its files don't have."""

    version: str = ""  # of vLLM, as its metadata has it; empty for another engine
    mended: AbstractSet[str] = frozenset()
    chunked: bool = True
    prefix_caching: bool = True
    several_ranks: bool = False

    def lacks(self, patch: str) -> bool:
        return self.version.partition("+")[0].partition(".post")[0] == "0.6.3" and patch not in self.mended


@dataclass(frozen=True)
class Bars:
    """Why a kind of request must not be sent. Empty where it may."""

    any_prompt: str = ""
    long_prompt: str = ""  # of a cache block or more
    long_decode: str = ""
    long_stream: str = ""  # whose prompt may take several chunks
    block_copies: str = ""  # as for several sequences of one prompt


def bars(build: Build, has_answered: bool = False) -> Bars:
    """Return which kinds of request this build must not be sent, each with its reason.

    A build that chunks its prefills and `has_answered` has a `forward_prefix` that works, whatever its files say.
    """
    vendor = "corex" in build.version
    any_prompt = ""
    long_prompt = ""
    long_decode = ""
    long_stream = ""
    block_copies = ""
    if vendor and build.lacks("prefill_dispatch") and build.chunked and not has_answered:
        any_prompt = "unpatched, and sent no request: with chunked prefill one can kill it"
    if vendor and build.lacks("prefill_dispatch") and (build.chunked or build.prefix_caching):
        long_prompt = "without prefill_dispatch, a prompt that reads the cache can kill this build"
    elif build.lacks("prefix_cache_fix") and build.chunked and build.prefix_caching:
        long_prompt = "without prefix_cache_fix, a long prompt that hits the cache can kill this build"
    elif vendor and build.lacks("empty_logits") and build.chunked and build.several_ranks:
        long_prompt = "without empty_logits, a prompt of several chunks can hang this build"
    if vendor and build.lacks("long_decode"):
        long_decode = "without the patch long_decode, a decode past the limit may hang the card"
    if build.lacks("stream_usage") and build.chunked:
        long_stream = "without the patch stream_usage, a stream whose prompt takes several chunks counts wrongly"
    if vendor and build.lacks("block_ops"):
        block_copies = "without the patch block_ops, a request for several sequences can kill this build"
    return Bars(any_prompt, long_prompt, long_decode, long_stream, block_copies)
