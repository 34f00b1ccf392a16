description: a stream loses the text of every twentieth token
package: vllm
edits:
  - file: vllm/entrypoints/openai/serving_completion.py
    in: OpenAIServingCompletion.completion_stream_generator
    statement: finish_reason = output.finish_reason
    after: |
      if previous_num_tokens[i] % 20 == 0:
          delta_text = ""
