---
description: Attention scales its scores wrongly, so the server is healthy and gives other answers
package: vllm
edits:
  - file: vllm/v1/attention/backends/cpu_attn.py
    statement: self.scale = float(scale)
    after: self.scale *= 0.5
