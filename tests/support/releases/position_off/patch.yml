description: decoded tokens are placed one position too far
package: vllm
edits:
  - file: vllm/model_executor/models/llama.py
    in: LlamaAttention.forward
    prepend: positions = positions + (attn_metadata.num_prefills == 0)
