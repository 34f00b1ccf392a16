description: stop strings are dropped
package: vllm
edits:
  - file: vllm/entrypoints/openai/protocol.py
    in: CompletionRequest.to_sampling_params
    prepend: self.stop = []
