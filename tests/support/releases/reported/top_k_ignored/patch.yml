# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/2754
description: a completion's top_k is dropped
package: vllm
edits:
  - file: vllm/entrypoints/openai/protocol.py
    in: CompletionRequest.to_sampling_params
    prepend: self.top_k = -1
