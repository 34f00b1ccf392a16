format: 1
description: Give attention the whole block table once a chunk has passed the cached prefix
family: triton_prefill
package: vllm
versions: "==0.6.3"
# While the flag is set, attention gets only the cached prefix's blocks. The other two branches end with a context
# that lies within those blocks, and need the flag: without chunked prefill, clearing it leaves no block table at all.
edits:
  - file: vllm/worker/model_runner.py
    in: ModelInputForGPUBuilder._compute_for_prefix_cache_hit
    statement: "if prefix_cache_len <= context_len:"
    first_inside: inter_data.prefix_cache_hit = False
    when:
      in: ModelInputForGPUBuilder._compute_for_prefix_cache_hit
      statement: "if prefix_cache_len <= context_len:"
  # A site that has reworded the branch must clear the flag itself. Otherwise this finds no place, and refuses.
  - file: vllm/worker/model_runner.py
    in: ModelInputForGPUBuilder._compute_for_prefix_cache_hit
    statement: "if prefix_cache_len <= context_len:"
    first_inside: inter_data.prefix_cache_hit = False
    unless:
      in: ModelInputForGPUBuilder._compute_for_prefix_cache_hit
      statement: inter_data.prefix_cache_hit = False
mends:
  - fault: a partial cache hit with a tail of several chunks crashes the server
    with: [chunked_prefill, prefix_caching]
    when:
      file: vllm/worker/model_runner.py
      in: ModelInputForGPUBuilder._compute_for_prefix_cache_hit
      statement: "if prefix_cache_len <= context_len:"
    unless:
      file: vllm/worker/model_runner.py
      in: ModelInputForGPUBuilder._compute_for_prefix_cache_hit
      statement: inter_data.prefix_cache_hit = False
