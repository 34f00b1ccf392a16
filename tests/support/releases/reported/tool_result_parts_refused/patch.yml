# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/25001
description: a tool's result is refused where its content is a list of parts
package: vllm
edits:
  - file: vllm/entrypoints/openai/serving_chat.py
    in: OpenAIServingChat.create_chat_completion
    prepend: |
      if any(message["role"] == "tool" and not isinstance(message.get("content"), str) for message in request.messages):
          return self.create_error_response("The content of a tool message must be a string.")
