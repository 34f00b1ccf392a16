"""The shapes that kernels are timed on: those that this server will meet, and smaller ones that lead up to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from . import settings

Shape = Sequence[tuple[int, int]]  # new and cached tokens of each sequence
Ladders = dict[str, list[Shape]]

MOST_NEW_TOKENS = 16384
MOST_TOKENS = 262144
GROWTH = 6  # of the work, from one shape of a ladder to the next
LEAST_PAIRS = 30000


class Limits(NamedTuple):
    """A server's limits on tokens, from which the shapes follow."""

    max_batched_tokens: int = 2048
    max_model_len: int = 18432

    @property
    def length(self) -> int:
        """The tokens of the longest sequence that is timed."""
        return max(64, min(self.max_model_len, MOST_TOKENS))

    @property
    def chunk(self) -> int:
        """The new tokens of the largest prefill that is timed.

        It is at most half of `length`, so that there is room for cached tokens even on a server without chunked
        prefill.
        """
        return max(16, min(self.max_batched_tokens, self.length // 2, MOST_NEW_TOKENS))

    @property
    def decodes_long(self) -> bool:
        """Whether a sequence of this server can pass bi100_decode_limit."""
        return self.max_model_len > settings.DECODE_LIMIT


def pairs(shape: Shape) -> float:
    """Return how many pairs of a query and a key that it sees a shape has. This is the measure of its work."""
    return sum(query * (context + query / 2) for query, context in shape)


def prefill_ladders(limits: Limits) -> Ladders:
    """Return for each class of prefill a list of shapes, which grow to the largest that the server will meet."""
    chunk = limits.chunk
    length = limits.length
    new_tokens = max(2, min(128, chunk // 16))  # of each sequence in a batch of many
    context = min(2048, length - new_tokens)
    return {
        "long": _ladder_up_to([(chunk, _in_blocks(length - chunk))]),
        "cold": _ladder_up_to([(chunk, 0)]),
        "short": _ladder_up_to([(16, _in_blocks(length - 16))]),
        "many": _ladder_up_to([(new_tokens, context), (new_tokens * 3 // 4, context * 3 // 4)] * 8),
    }


def decode_ladders(limits: Limits) -> Ladders:
    """Return growing decode shapes, all longer than bi100_decode_limit, since only such decodes reach our kernels.

    If the server's sequences can't be that long, one short shape is returned, to check the last resort on.
    """
    if not limits.decodes_long:
        return {"decode": [[(1, min(limits.length, 512) - 2)]]}
    lengths = [max(limits.length, settings.DECODE_LIMIT + 1)]
    while lengths[0] > 2 * settings.DECODE_LIMIT:
        lengths.insert(0, max(lengths[0] // GROWTH, settings.DECODE_LIMIT + 1))
    return {"decode": [[(1, length - 1)] for length in lengths]}


def benchmark_shapes(limits: Limits, decode: bool) -> dict[str, Shape]:
    """Return the shapes that the benchmark measures, by their labels.

    For prefill, those are a full chunk after several lengths of context, and the largest `short` and `many` shapes.
    """
    if decode:
        return {f"decode at {shape[0][1] + 1:,}": shape for shape in decode_ladders(limits)["decode"]}
    largest = {name: ladder[-1] for name, ladder in prefill_ladders(limits).items()}
    ((chunk, longest),) = largest["long"]
    contexts = sorted({0, min(chunk, longest), _in_blocks(longest // 2), longest})
    shapes: list[Shape] = [[(chunk, context)] for context in contexts]
    shapes += [largest["short"], largest["many"]]
    return {_label(shape): shape for shape in shapes}


def _label(shape: Shape) -> str:
    new, cached = shape[0]
    first = f"{new:,} new + {cached:,} cached"
    return f"{len(shape)} x {first}" if len(shape) > 1 else first


def _in_blocks(context: int) -> int:
    """Round a number of cached tokens down to a multiple of 32, which is whole blocks.

    A real context ends on a block boundary, and a site's kernel may rely on that.
    """
    return context // 32 * 32


def _ladder_up_to(largest: Shape) -> list[Shape]:
    """Return a ladder: shapes that grow from a tiny one to `largest`.

    The new tokens reach their full number before the context does, so that even a slow card is timed on a whole chunk.
    """
    ladder = [largest]
    while pairs(ladder[0]) > GROWTH * LEAST_PAIRS:
        ladder.insert(0, [_smaller(query, context) for query, context in ladder[0]])
    smallest: Shape = [(min(query, 16), min(context, 16)) for query, context in largest[:2]]
    return ladder if smallest == ladder[0] else [smallest, *ladder]


def _smaller(query: int, context: int) -> tuple[int, int]:
    """Return the new and cached tokens of a sequence with about 1 / GROWTH of the work."""
    if context > 2 * query:
        return query, max(query, _in_blocks(context // GROWTH))
    return int(query / GROWTH**0.5), _in_blocks(int(context / GROWTH**0.5))
