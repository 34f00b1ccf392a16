# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/19650
description: a chat's stream leaves finish_reason out of the chunks in which it is null
package: vllm
edits:
  - file: vllm/entrypoints/openai/protocol.py
    in: ChatCompletionResponseStreamChoice
    append: |
      def model_post_init(self, _):
          if self.finish_reason is None and not self.delta.role:
              self.model_fields_set.discard("finish_reason")
