description: the usage counts one token too many
package: vllm
edits:
  - file: vllm/entrypoints/openai/serving_completion.py
    in: OpenAIServingCompletion.request_output_to_completion_response
    calls: UsageInfo
    after: usage.completion_tokens += 1
