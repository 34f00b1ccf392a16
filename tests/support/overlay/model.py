"""A Llama that mixes each token with the one before. The last token's embedding is a sequence's recurrent state."""

import torch
from vllm.model_executor.models.interfaces import HasInnerState
from vllm.model_executor.models.llama import LlamaForCausalLM
from vllm.model_executor.models.mamba_cache import MambaCacheManager

SHARE = 0.5


class EmberForCausalLM(LlamaForCausalLM, HasInnerState):
    def __init__(self, config, cache_config=None, quant_config=None, lora_config=None, scheduler_config=None):
        super().__init__(config, cache_config, quant_config, lora_config)
        slots = 4 * scheduler_config.max_num_seqs
        self.states = MambaCacheManager(torch.float32, 1, slots, (config.hidden_size,), (1,))

    def forward(self, input_ids, positions, kv_caches, attn_metadata, intermediate_tensors=None, **requests):
        (states,), _ = self.states.current_run_tensors(input_ids, attn_metadata, **requests)
        prompts = attn_metadata.query_start_loc[: attn_metadata.num_prefills + 1].diff().tolist()
        lengths = prompts + [1] * attn_metadata.num_decode_tokens
        embeddings = self.model.get_input_embeddings(input_ids)
        before = []
        for index, (rows, places) in enumerate(zip(embeddings.split(lengths), positions.split(lengths))):
            first = states[index].to(rows.dtype, copy=True) if places[0] else torch.zeros_like(rows[0])
            before += [first[None], rows[:-1]]
            states[index] = rows[-1]
        mixed = embeddings + SHARE * torch.cat(before)
        return self.model(None, positions, kv_caches, attn_metadata, intermediate_tensors, inputs_embeds=mixed)
