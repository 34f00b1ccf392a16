# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/4795
description: a chat with logprobs and without top_logprobs is refused
package: vllm
edits:
  - file: vllm/entrypoints/openai/serving_chat.py
    in: OpenAIServingChat.create_chat_completion
    prepend: |
      if request.logprobs and "top_logprobs" not in request.model_fields_set:
          return self.create_error_response("Top logprobs must be set when logprobs is.")
