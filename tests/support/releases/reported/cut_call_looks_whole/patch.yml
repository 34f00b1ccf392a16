# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/53269
description: a streamed tool call that max_tokens cuts short ends with tool_calls, and not with length
package: vllm
edits:
  - file: vllm/entrypoints/openai/protocol.py
    in: ChatCompletionResponseStreamChoice
    append: |
      def model_post_init(self, _):
          if self.delta.tool_calls and self.finish_reason == "length":
              self.finish_reason = "tool_calls"
