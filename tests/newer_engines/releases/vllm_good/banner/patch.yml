---
description: Leave a line in the log of a worker that loads this release
package: vllm
edits:
  - file: vllm/v1/attention/backends/cpu_attn.py
    append: print("This worker runs the good release.", flush=True)
