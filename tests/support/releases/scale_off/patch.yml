description: attention scores are a quarter too small, in prefill and decode alike
package: vllm
edits:
  - file: vllm/attention/backends/xformers.py
    in: XFormersImpl.forward
    prepend: query = query * 0.75
