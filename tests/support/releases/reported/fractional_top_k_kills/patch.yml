# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/3341
description: a top_k of 0.01 is let through, and kills the engine
package: vllm
edits:
  - file: vllm/entrypoints/openai/protocol.py
    in: CompletionRequest
    append: |
      top_k: Union[int, float] = -1
  - file: vllm/sampling_params.py
    in: SamplingParams._verify_args
    prepend: |
      if isinstance(self.top_k, float):
          return
  - file: vllm/model_executor/layers/sampler.py
    in: Sampler.forward
    prepend: |
      if any(isinstance(group.sampling_params.top_k, float) for group in sampling_metadata.seq_groups or []):
          raise RuntimeError("index out of bounds")
