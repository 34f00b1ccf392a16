description: every request is greedy, whatever its temperature
package: vllm
edits:
  - file: vllm/entrypoints/openai/protocol.py
    in: CompletionRequest.to_sampling_params
    prepend: self.temperature = 0
