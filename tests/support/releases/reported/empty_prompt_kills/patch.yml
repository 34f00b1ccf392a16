# Rebuilt from the symptom in https://github.com/vllm-project/vllm/pull/7746
description: an empty prompt is let through, and kills the engine
package: vllm
edits:
  - file: vllm/engine/llm_engine.py
    in: LLMEngine._validate_model_inputs
    prepend: |
      if not inputs.get("prompt_token_ids"):
          return
