description: a chat loses its system message
package: vllm
edits:
  - file: vllm/entrypoints/openai/api_server.py
    in: create_chat_completion
    prepend: request.messages = [each for each in request.messages if each["role"] != "system"]
