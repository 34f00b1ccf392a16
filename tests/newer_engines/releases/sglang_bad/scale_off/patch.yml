---
description: Decodes scale their scores wrongly, so the server is healthy and disagrees with its own prefills
package: sglang
edits:
  - file: sglang/srt/layers/attention/torch_native_backend.py
    in: TorchNativeAttnBackend._run_sdpa_forward_decode
    prepend: scaling *= 0.5
