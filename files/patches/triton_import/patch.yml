format: 1
description: Let vLLM import its Triton modules wherever Triton imports
family: triton_prefill
package: vllm
versions: "==0.6.3"
satisfied_if:
  file: vllm/triton_utils/importing.py
  statement: HAS_TRITON = True
edits:
  - file: vllm/triton_utils/importing.py
    assigns: HAS_TRITON
    last: true
    after: |
      try:
          import triton.language
      except Exception:  # a Triton that doesn't fit the driver raises more than ImportError
          HAS_TRITON = False
      else:
          HAS_TRITON = True
