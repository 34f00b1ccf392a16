description: a streamed chat breaks off after three tokens
package: vllm
edits:
  - file: vllm/entrypoints/openai/serving_chat.py
    in: OpenAIServingChat.chat_completion_stream_generator
    statement: previous_num_tokens[i] += len(output.token_ids)
    after: |
      if previous_num_tokens[i] > 3:
          raise RuntimeError("the stream is cut")
