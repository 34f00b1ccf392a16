# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/5334
description: with echo, the tokens beside the log-probabilities have stray line breaks
package: vllm
edits:
  - file: vllm/entrypoints/openai/serving_completion.py
    in: OpenAIServingCompletion.request_output_to_completion_response
    calls: CompletionResponseChoice
    after: |
      if request.echo and logprobs:
          logprobs.tokens[1:len(prompt_token_ids)] = ["\n" + token for token in logprobs.tokens[1:len(prompt_token_ids)]]
