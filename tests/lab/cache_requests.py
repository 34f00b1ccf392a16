"""Runs in a tree's environment: requests that fork, swap and outgrow V1. Prints each one's answers, or its error."""

import json
import multiprocessing
import sys

from vllm import LLM, SamplingParams

# Each prompt ends inside a block, so that its samples must copy that block. Four answers outgrow the cache.
PROMPTS = [[3 + (7 * index * index + index + start) % 90 for index in range(21)] for start in range(4)]
CASES = {
    "fork": (PROMPTS[:1], {"n": 2, "seed": 1, "max_tokens": 8}),
    "swap": (PROMPTS, {"temperature": 0, "max_tokens": 40}),
    "fork and swap": (PROMPTS, {"n": 2, "seed": 1, "max_tokens": 24}),
    "at the limit": ([[5] * 99], {"temperature": 0, "max_tokens": 2}),
    "past the limit": ([[5] * 99], {"temperature": 0, "max_tokens": 3}),
}


def answer(case):
    prompts, options = CASES[case]
    cache = {"num_gpu_blocks_override": 12, "swap_space": 0.01, "preemption_mode": "swap"}
    engine = LLM(sys.argv[1], dtype="float32", max_model_len=128, max_num_seqs=8, enforce_eager=True, **cache)
    sampling = SamplingParams(logprobs=0, ignore_eos=True, **options)
    try:
        results = engine.generate([{"prompt_token_ids": prompt} for prompt in prompts], sampling, use_tqdm=False)
    except Exception as error:
        return {"error": str(error)}
    samples = [sample for result in results for sample in result.outputs]
    return {
        "tokens": [list(sample.token_ids) for sample in samples],
        "logprobs": [sample.cumulative_logprob for sample in samples],
        "swaps": engine.llm_engine.scheduler[0].num_cumulative_preemption,
    }


# A failed step leaves an engine unusable, and a fork spares importing vLLM again.
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    print(json.dumps(dict(zip(CASES, pool.map(answer, CASES, chunksize=1), strict=True))))
