"""PyTorch stand-ins for the compiled CPU operators of vLLM 0.36, under their names in `vllm._cpu_ops`.

A batch's `requests` are rows of the runner's tables, and `starts` says where each one's tokens begin in the batch.
"""

from collections.abc import Iterator

import torch
from torch import Tensor


def _spans(requests: Tensor, starts: Tensor) -> Iterator[tuple[int, int, int]]:
    """Return each request, with where its tokens start and end in the batch."""
    return zip(requests.tolist(), starts.tolist(), starts[1:].tolist(), strict=False)


def gather_block_table_cpu(table: Tensor, output: Tensor, requests: Tensor, counts: Tensor, padded: int) -> None:
    """Copy each request's block table into its row of the batch."""
    for row, request in enumerate(requests.tolist()):
        output[row, : counts[request]] = table[request, : counts[request]]


def compute_slot_mapping_cpu(
    table: Tensor, slots: Tensor, requests: Tensor, starts: Tensor, positions: Tensor, size: int, on: bool, pad: int
) -> None:
    """Fill `slots` with each token's place in the paged cache, whose blocks hold `size` tokens."""
    slots.fill_(pad)
    for request, start, end in _spans(requests, starts):
        its_positions = positions[start:end]
        slots[start:end] = table[request, its_positions // size] * size + its_positions % size


def prepare_prefill_inputs_cpu(
    ids: Tensor, following: Tensor, requests: Tensor, starts: Tensor, tokens: Tensor, prefill: Tensor, computed: Tensor
) -> None:
    """Fill `ids` with the next tokens of each prompt that is still being prefilled."""
    for request, start, end in _spans(requests, starts):
        done = computed[request]
        if done < prefill[request]:
            ids[start:end] = tokens[request, done : done + end - start]


def get_prompt_logprobs_token_ids_cpu(
    count: int, starts: Tensor, requests: Tensor, computed: Tensor, tokens: Tensor
) -> Tensor:
    """Return, for each token of the batch, the token that follows it in its prompt."""
    following = torch.zeros(count, dtype=torch.int64)
    for request, start, end in _spans(requests, starts):
        first = computed[request] + 1
        known = tokens[request, first : first + end - start]
        following[start : start + len(known)] = known
    return following


def prepare_pos_seq_lens_cpu(
    requests: Tensor, starts: Tensor, computed: Tensor, positions: Tensor, lengths: Tensor
) -> None:
    """Fill in each token's position, and each request's length after this step."""
    lengths.zero_()
    for row, (request, start, end) in enumerate(_spans(requests, starts)):
        lengths[row] = computed[request] + end - start
        positions[start:end] = computed[request] + torch.arange(end - start)


def combine_sampled_and_draft_tokens_cpu(
    ids: Tensor, requests: Tensor, last: Tensor, starts: Tensor, lengths: Tensor, prefill: Tensor, *_: object
) -> Tensor:
    """Write each decoding request's last sampled token into `ids`, and return the rows to sample from.

    The lab runs no speculative decoding, so there are no draft tokens.
    """
    for row, (request, _start, end) in enumerate(_spans(requests, starts)):
        if lengths[row] > prefill[request]:
            ids[end - 1] = last[request].item()
    return starts[1 : len(requests) + 1].long() - 1


def post_update_cpu(
    requests: Tensor,
    computed: Tensor,
    last: Tensor,
    counts: Tensor | None,
    sampled: Tensor,
    sampled_counts: Tensor,
    rejected: Tensor,
    starts: Tensor,
    tokens: Tensor,
    totals: Tensor,
) -> None:
    """Append each request's sampled tokens to its row of `tokens`, and advance its counters."""
    for row, (request, start, end) in enumerate(_spans(requests, starts)):
        if request < 0:
            continue
        for token in sampled[row, : sampled_counts[row]].tolist():
            last[request] = token
            tokens[request, totals[request]] = token
            totals[request] += 1
            if counts is not None:
                counts[request, token] += 1
        computed[request] += end - start - rejected[row]


def cpu_topk_sampling(logits: Tensor, k: Tensor) -> None:
    """Mask all but each row's `k` largest logits."""
    last_kept = k.long().clamp(max=logits.shape[1])[:, None] - 1
    least = logits.sort(descending=True).values.gather(1, last_kept)
    logits.masked_fill_(logits < least, -torch.inf)


def cpu_topp_sampling(logits: Tensor, p: Tensor) -> None:
    """Mask all but the fewest of each row's likeliest tokens whose probabilities reach `p`."""
    shares = logits.float().softmax(1).sort(descending=True).values
    before = shares.cumsum(1) - shares
    cpu_topk_sampling(logits, (before < p[:, None]).sum(1))


def cpu_topk_topp_sampling(logits: Tensor, k: Tensor, p: Tensor) -> None:
    cpu_topk_sampling(logits, k)
    cpu_topp_sampling(logits, p)


def gumbel_sample_cpu(
    logits: Tensor, requests: Tensor, temperatures: Tensor, seeds: Tensor, positions: Tensor, scale: bool, *_: object
) -> Tensor:
    """Return a token for each row: the likeliest at temperature 0, and else one drawn by its seed and position."""
    chosen = []
    for scores, request, position in zip(logits.float(), requests.tolist(), positions.tolist(), strict=True):
        if temperatures[request] > 0:
            random = torch.Generator().manual_seed(hash((int(seeds[request]), position)) % 2**31)
            noise = torch.empty_like(scores).exponential_(generator=random).log()
            scores = scores / (temperatures[request] if scale else 1) - noise
        chosen.append(scores.argmax())
    return torch.stack(chosen)


def apply_logit_bias_cpu(
    logits: Tensor,
    requests: Tensor,
    positions: Tensor,
    allowed_counts: Tensor,
    allowed: Tensor,
    bias_counts: Tensor,
    biased: Tensor,
    biases: Tensor,
    min_lengths: Tensor,
    stop_counts: Tensor,
    restore: Tensor,
    stops: Tensor,
    *_: object,
) -> None:
    """Apply each request's allowed tokens, its biases and its least length to its row of logits."""
    for scores, request, position in zip(logits, requests.tolist(), positions.tolist(), strict=True):
        if allowed_counts[request]:
            barred = torch.ones_like(scores, dtype=torch.bool)
            barred[allowed[request, : allowed_counts[request]]] = False
            scores[barred] = -torch.inf
        scores[biased[request, : bias_counts[request]]] += biases[request, : bias_counts[request]]
        if position + 1 < min_lengths[request]:
            scores[stops[request, : stop_counts[request]]] = -torch.inf


def cpu_attn_get_scheduler_metadata(**_: object) -> None:
    return None


def cpu_attn_reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor, *_: object, **__: object
) -> None:
    """Write each token's key and value into its slot of the paged cache. A negative slot marks padding."""
    size = key_cache.shape[2]
    rows = (slots >= 0).nonzero()[:, 0]
    blocks = slots[rows] // size
    offsets = slots[rows] % size
    key_cache[blocks, :, offsets] = key[rows]
    value_cache[blocks, :, offsets] = value[rows]


def cpu_attention_with_kv_cache(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    scale: float,
    block_table: Tensor,
    **_: object,
) -> None:
    """Write causal attention over the paged cache into `output`, without a window, a cap or sinks."""
    size = key_cache.shape[2]
    for row, (length, start, end) in enumerate(_spans(seq_lens, query_start_loc)):
        blocks = block_table[row, : (length + size - 1) // size].long()
        keys = key_cache[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length]
        values = value_cache[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length]
        queries = query[start:end].transpose(0, 1)[None]
        seen = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        attended = torch.nn.functional.scaled_dot_product_attention(
            queries, keys, values, seen, scale=scale, enable_gqa=True
        )
        output[start:end] = attended[0].transpose(0, 1)
