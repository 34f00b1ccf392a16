"""Search random inputs for some on which `half` or `decode_half` has over four times the error of float32.

Run it from the top of the checkout, with the interpreter and environment of a patched node's engine. It uses the CPU:

    python3 -m benchmarks.prefill_search --inputs 2000
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import torch
from vllm.bi100_prefill.batch import Batch, DecodeStep, Geometry
from vllm.bi100_prefill.kernels import decode_half, decode_safe, half, safe
from vllm.bi100_prefill.synthetic import make_batch, make_step, reference, worst_error

from benchmarks.prefill_inputs import put
from benchmarks.prefill_mixtures import TRAITS, Dice, make_mixture

Run = Callable[[Any], torch.Tensor]
CPU = torch.device("cpu")
MOST_RATIO = 4


def error_ratio(kernel: Run, standard: Run, call: Batch | DecodeStep) -> float:
    """Return the kernel's error over the standard's, which counts as at least what rounding to the type can cost."""
    expected = reference(call)
    least = torch.finfo(call.query.dtype).eps / 4
    return worst_error(kernel(call), expected) / max(worst_error(standard(call), expected), least)


def try_input(seed: int) -> tuple[str, dict[str, float]]:
    """Return a description of this seed's input, and each kernel's error ratio on it."""
    dice = Dice(seed)
    kv_heads = dice.choice([1, 1, 2])
    heads = kv_heads * dice.choice([1, 2, 4])
    head_size = dice.choice([64, 80, 96, 112, 128, 192, 256])
    geometry = Geometry(heads, kv_heads, head_size, dice.choice([torch.float16, torch.bfloat16]), block_size=16)
    new = dice.choice([24, 64, 128])
    cached = round(dice.factor(100, 5000))
    traits = dice.sample(TRAITS, dice.randint(1, 3))
    tokens = make_mixture(traits, geometry, new, new + cached, CPU, dice)
    batch = put(tokens, make_batch(geometry, [(new, cached)], CPU))
    step = put(tokens, make_step(geometry, [(1, new + cached - 1)], CPU))
    ratios = {
        "half": error_ratio(half.attend, safe.attend, batch),
        "decode_half": error_ratio(decode_half.run, decode_safe.run, step),
    }
    return f"{geometry}, {new} + {cached} tokens, {', '.join(trait.__name__ for trait in traits)}", ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--inputs", type=int, default=2000, help="how many to try (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    found: dict[str, list[float]] = {}
    for seed in range(options.first_seed, options.first_seed + options.inputs):
        description, ratios = try_input(seed)
        for name, ratio in ratios.items():
            found.setdefault(name, []).append(ratio)
            if not ratio <= MOST_RATIO:  # NaN is shown too
                print(f"Seed {seed}: {name} has {ratio:.1f} times the error. {description}", flush=True)
    for name, all_ratios in found.items():
        within = sum(ratio <= MOST_RATIO for ratio in all_ratios)
        print(f"{name}: {within} of {len(all_ratios)} within {MOST_RATIO} times, and at worst {max(all_ratios):.1f}")


if __name__ == "__main__":
    main()
