"""Decide which requests are safe to send. vLLM 0.6.3 has faults by which an ordinary request kills or hangs it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import AbstractSet


@dataclass(frozen=True)
class Build:
    """The engine as it is installed and started."""

    version: str = ""  # of vLLM, as its metadata has it; empty for another engine
    mended: AbstractSet[str] = frozenset()  # our patches whose faults it is free of, by the patch or otherwise
    chunked: bool = True
    prefix_caching: bool = True
    several_ranks: bool = False

    def lacks(self, patch: str) -> bool:
        """Return whether this is vLLM 0.6.3, and still has the fault that the patch fixes."""
        return self.version.partition("+")[0].partition(".post")[0] == "0.6.3" and patch not in self.mended


@dataclass(frozen=True)
class UnsafeRequests:
    """For each kind of request, the reason why it must not be sent, or "" if it is safe."""

    any_prompt: str = ""
    long_prompt: str = ""  # a prompt that fills at least one cache block
    long_decode: str = ""  # a decode past bi100_decode_limit
    long_stream: str = ""  # a stream whose prompt may take several chunks
    block_copies: str = ""  # a request that copies cache blocks, such as for several sequences of one prompt


def find_unsafe_requests(build: Build, has_answered: bool = False) -> UnsafeRequests:
    """Return which kinds of request this build must not be sent, each with its reason.

    `has_answered` says that the server is known to have answered requests. With chunked prefill, that proves that its
    `forward_prefix` works, even if its files seem to have the fault.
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
    return UnsafeRequests(any_prompt, long_prompt, long_decode, long_stream, block_copies)
