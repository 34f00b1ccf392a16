# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/27572
description: one chat stream in five ends without a finish_reason
package: vllm
edits:
  - file: vllm/entrypoints/openai/protocol.py
    in: ChatCompletionResponseStreamChoice
    append: |
      def model_post_init(self, _):
          if __import__("random").random() < 0.2:
              self.finish_reason = None
