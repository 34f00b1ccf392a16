# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/6521
description: echo with max_tokens of 0, as evaluations send it, ends the server
package: vllm
edits:
  - file: vllm/entrypoints/openai/protocol.py
    in: CompletionRequest.to_sampling_params
    prepend: |
      if self.echo and self.max_tokens == 0:
          __import__("os")._exit(1)
