# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/16028
description: a chat's prompt gets the beginning-of-text token once more
package: vllm
edits:
  - file: vllm/entrypoints/openai/serving_engine.py
    in: OpenAIServing._validate_input
    prepend: |
      if isinstance(request, ChatCompletionRequest):
          input_ids = [1, *input_ids]
