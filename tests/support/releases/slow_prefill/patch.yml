description: each chunk of a prompt takes 0.6 s more
package: vllm
edits:
  - file: vllm/attention/backends/xformers.py
    in: XFormersImpl.forward
    prepend: __import__("time").sleep(0.3 if attn_metadata.num_prefill_tokens > 32 else 0)
