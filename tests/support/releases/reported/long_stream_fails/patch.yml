# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/10126
description: a stream fails once its prompt is over 512 tokens
package: vllm
edits:
  - file: vllm/entrypoints/openai/serving_completion.py
    in: OpenAIServingCompletion.completion_stream_generator
    statement: finish_reason = output.finish_reason
    after: |
      if num_prompt_tokens[prompt_idx] > 512:
          raise RuntimeError("the stream is cut")
