description: the seed of a sampled request is dropped
package: vllm
edits:
  - file: vllm/entrypoints/openai/protocol.py
    in: CompletionRequest.to_sampling_params
    prepend: self.seed = None
