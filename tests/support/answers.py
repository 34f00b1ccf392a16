"""What a model should answer, by `transformers`."""

from functools import lru_cache


@lru_cache(maxsize=1)
def _network(model):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(model, torch_dtype=torch.float32).requires_grad_(False)


def _logprobs(model, tokens):
    import torch

    return _network(model)(torch.tensor([tokens])).logits[0].log_softmax(-1)


def reference(model, prompt, steps=4):
    """The log-probabilities of the greedy continuation."""
    tokens, logprobs = list(prompt), []
    for _ in range(steps):
        best = _logprobs(model, tokens)[-1].max(-1)
        tokens.append(best.indices.item())
        logprobs.append(best.values.item())
    return logprobs


def scored(model, prompt, continuation):
    """The log-probabilities of the tokens of any continuation."""
    rows = _logprobs(model, [*prompt, *continuation])[len(prompt) - 1 :]
    return [rows[index, token].item() for index, token in enumerate(continuation)]
