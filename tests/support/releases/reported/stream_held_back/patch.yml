# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/28134
description: a chat's stream starts only once the answer is complete
package: vllm
edits:
  - file: vllm/entrypoints/openai/serving_chat.py
    in: OpenAIServingChat.chat_completion_stream_generator
    prepend: |
      async def when_complete(results):
          for result in [result async for result in results]:
              yield result

      result_generator = when_complete(result_generator)
