"""prefix_cache_fix on a real server: a request that hits the cache gets the answer of one that doesn't."""

import random
import re

import pytest

from lab.fleet import Lab
from tests.support.patching import apply

# Chunks of 64 tokens, and a cache so small that two long prompts push everything else out of it.
FLAGS = "--block-size 16 --max-num-batched-tokens 64 --max-model-len 256 --num-gpu-blocks-override 18"

# Names the branch that each chunk is about to take, so that no case passes without its cache hit.
SPY = """
def _spy(self, chunk, index, group, real=ModelInputForGPUBuilder._compute_for_prefix_cache_hit):
    if chunk.is_prompt and (cached := len(chunk.computed_block_nums or ()) * self.block_size):
        start, end = chunk.context_lens[index], chunk.seq_lens[index]
        print("branch:", "past" if cached <= start else "partial" if cached < end else "full", flush=True)
    real(self, chunk, index, group)
ModelInputForGPUBuilder._compute_for_prefix_cache_hit = _spy
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")).up(nodes=1, start=False, flags=FLAGS.split()) as lab:
        node = lab["node1"]
        apply(node.site, state_dir=node.folder / "state", bi100_prefill_policy="fallback")
        with (node.site / "vllm/worker/model_runner.py").open("a") as runner:
            runner.write(SPY)
        node.start()
        yield node


def ask(node, prompt):
    """The answer's tokens with their log-probabilities, and the branches that the request took."""
    seen = len(node.log.read_text())
    answer = node.complete(prompt)["logprobs"]
    return answer["tokens"], answer["token_logprobs"], re.findall(r"branch: (\w+)", node.log.read_text()[seen:])


@pytest.mark.parametrize(
    ("length", "cached", "branches"),
    [
        (60, 32, ["partial"]),
        (200, 32, ["partial", "past", "past", "past"]),
        (200, 64, ["full", "past", "past", "past"]),
        (200, 96, ["full", "partial", "past", "past"]),
        (190, 176, ["full", "full", "partial"]),
    ],
)
def test_cached_answer_equals_the_uncached_one(node, length, cached, branches):
    seeded = random.Random(length * cached)

    def tokens(count):
        return seeded.choices(range(3, 100), k=count)

    prompt = tokens(length)
    words, logprobs, taken = ask(node, prompt)
    assert taken == []

    for other in (tokens(250), tokens(250), prompt[:cached] + tokens(8)):
        node.complete(other, max_tokens=1)
    assert ask(node, prompt) == (words, pytest.approx(logprobs, abs=1e-4), branches)
