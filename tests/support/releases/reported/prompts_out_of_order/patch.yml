# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/394
description: the answers to a list of prompts come in another order
package: vllm
edits:
  - file: vllm/entrypoints/openai/api_server.py
    in: create_completion
    prepend: |
      if isinstance(request.prompt, list) and not isinstance(next(iter(request.prompt), 0), int):
          request.prompt = request.prompt[::-1]
