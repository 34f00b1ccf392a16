description: decode attends evenly to everything past the limit
package: vllm
edits:
  - file: vllm/attention/backends/xformers.py
    in: XFormersImpl.forward
    prepend: |
      if attn_metadata.max_decode_seq_len > int(__import__("os").environ["BI100_LAB_DECODE_LIMIT"]):
          query = query * 0
