"""Random mixtures of traits that are hard on a kernel's accuracy, each with a random strength. The tests use them too.

A trait changes normally distributed tokens in place.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.prefill_inputs import Tokens, needle, ramp

LARGEST = 60_000  # within the range of float16


class Dice(random.Random):
    """Seeded random numbers and tensors."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._generator = torch.Generator().manual_seed(seed)

    def factor(self, least: float, most: float) -> float:
        """Return a number whose logarithm is evenly distributed."""
        return math.exp(self.uniform(math.log(least), math.log(most)))

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self._generator)

    def indices(self, below: int, count: int) -> torch.Tensor:
        return torch.randint(below, (count,), generator=self._generator)


Trait = Callable[[Tokens, Dice], None]


def _repeat(tokens: Tokens, sources: torch.Tensor) -> None:
    """Give each position the key and the value that its source had."""
    tokens.key.copy_(tokens.key[sources])
    tokens.value.copy_(tokens.value[sources])


def one_run(tokens: Tokens, dice: Dice) -> None:
    """Repeat one key and its value, as padding does."""
    first, last = sorted(dice.sample(range(len(tokens.key)), 2))
    sources = tokens.positions()
    sources[first:last] = first
    _repeat(tokens, sources)


def many_runs(tokens: Tokens, dice: Dice) -> None:
    _repeat(tokens, tokens.positions() // dice.choice([8, 50, 300]))


def few_tokens(tokens: Tokens, dice: Dice) -> None:
    _repeat(tokens, dice.indices(dice.choice([1, 2, 3, 5, 20, 100]), len(tokens.key)))


def two_opposite_tokens(tokens: Tokens, dice: Dice) -> None:
    """Keep only two keys, with opposite values. Rows that weigh them alike have a result near zero."""
    tokens.value[1] = -tokens.value[0]
    _repeat(tokens, dice.indices(2, len(tokens.key)))
    tokens.query.mul_(dice.factor(0.01, 1))


def values_change_sign(tokens: Tokens, dice: Dice) -> None:
    """Add one vector to the early values and take it from the late ones, so that it cancels under even weights."""
    length = len(tokens.key)
    early = dice.choice([64, length // 2])
    offset = dice.factor(0.3, 30) * dice.normal(*tokens.value.shape[1:])
    tokens.value[:early] += offset * (length - early) / early
    tokens.value[early:] -= offset
    tokens.query.mul_(dice.factor(0.01, 1))


def few_directions(tokens: Tokens, dice: Dice) -> None:
    """Make the values vary in only a few directions."""
    count = dice.choice([1, 4, 16, 30, 40])
    directions = dice.normal(count, tokens.value.shape[2]) / count**0.5
    tokens.value.copy_(tokens.value[..., :count] @ directions)


def large_values(tokens: Tokens, dice: Dice) -> None:
    """Make the values of a few tokens far larger than the rest."""
    tokens.value[dice.indices(len(tokens.key), dice.choice([1, 3, 10]))] *= dice.factor(5, 500)


def uneven_values(tokens: Tokens, dice: Dice) -> None:
    tokens.value.mul_(dice.normal(len(tokens.key), 1, 1).mul_(dice.uniform(0.3, 2.5)).exp_())


def uneven_keys(tokens: Tokens, dice: Dice) -> None:
    tokens.key.mul_(dice.normal(len(tokens.key), 1, 1).mul_(dice.uniform(0.2, 1)).exp_())


def small_weights_on_large_values(tokens: Tokens, dice: Dice) -> None:
    scores = dice.uniform(0.5, 4) * dice.normal(len(tokens.key))
    tokens.add_to_scores(scores)
    tokens.value.mul_(scores.mul(-dice.uniform(0.2, 1)).exp_()[:, None, None])


def step_in_scores(tokens: Tokens, dice: Dice) -> None:
    first = dice.choice([16, 40, 64, dice.randrange(len(tokens.key))])
    tokens.add_to_scores(dice.uniform(-25, 25) * (tokens.positions() >= first))


def step_in_values(tokens: Tokens, dice: Dice) -> None:
    tokens.value[: dice.choice([16, 64, dice.randrange(len(tokens.key))])] *= dice.factor(1e-3, 1e3)


def ramp_in_scores(tokens: Tokens, dice: Dice) -> None:
    ramp(tokens, dice.uniform(-40, 40))


def any_needle(tokens: Tokens, dice: Dice) -> None:
    needle(tokens, score=dice.uniform(2, 25), place=dice.random(), value_size=dice.factor(0.01, 10))


def any_sharpness(tokens: Tokens, dice: Dice) -> None:
    tokens.query.mul_(dice.factor(0.01, 50))


def any_size_of_values(tokens: Tokens, dice: Dice) -> None:
    tokens.value.mul_(dice.factor(1e-4, 1e3))


def any_bias(tokens: Tokens, dice: Dice) -> None:
    """Add one vector to all queries, to all keys, or to all values."""
    tensor = dice.choice(tokens)
    tensor.add_(dice.factor(0.1, 100) * dice.normal(*tensor.shape[1:]))


TRAITS: list[Trait] = [
    one_run,
    many_runs,
    few_tokens,
    two_opposite_tokens,
    values_change_sign,
    few_directions,
    large_values,
    uneven_values,
    uneven_keys,
    small_weights_on_large_values,
    step_in_scores,
    step_in_values,
    ramp_in_scores,
    any_needle,
    any_sharpness,
    any_size_of_values,
    any_bias,
]


def make_mixture(
    traits: Sequence[Trait], geometry: Any, new: int, length: int, device: torch.device, dice: Dice
) -> Tokens:
    """Return a sequence with these traits. It must have over 100 tokens."""
    key_shape = (length, geometry.kv_heads, geometry.head_size)
    query = dice.normal(new, geometry.heads, geometry.head_size)
    tokens = Tokens(query, dice.normal(*key_shape), dice.normal(*key_shape))
    for trait in traits:
        trait(tokens, dice)
    return Tokens(*(tensor.clamp(-LARGEST, LARGEST).to(device, geometry.dtype) for tensor in tokens))
