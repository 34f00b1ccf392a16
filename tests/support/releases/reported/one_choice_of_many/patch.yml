# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/17173
description: a chat gets one choice, whatever n it asks for
package: vllm
edits:
  - file: vllm/entrypoints/openai/serving_chat.py
    in: OpenAIServingChat.create_chat_completion
    prepend: request.n = 1
