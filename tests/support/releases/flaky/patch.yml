description: the share FLAKY of the lab's live requests answer 500, and none of the gate's do
package: vllm
edits:
  - file: vllm/entrypoints/openai/api_server.py
    in: create_completion
    prepend: |
      if request.prompt == "Hello" and __import__("random").random() < float(__import__("os").environ["FLAKY"]):
          raise RuntimeError("a live request failed")
