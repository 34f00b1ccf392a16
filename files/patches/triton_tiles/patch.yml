format: 1
description: Take the tile size and warp count of vLLM's Triton prefill kernel from settings
family: triton_prefill
package: vllm
versions: "==0.6.3"
applies_if:
  file: vllm/attention/ops/prefix_prefill.py
  in: context_attention_fwd
  assigns: BLOCK
files:
  - src: bi100_tiles.py.j2
    dest: vllm/bi100_tiles.py
edits:
  - file: vllm/attention/ops/prefix_prefill.py
    in: context_attention_fwd
    assigns: BLOCK
    last: true
    after: BLOCK = bi100_tiles.BLOCK // (2 if q.dtype is torch.float32 else 1)
  - file: vllm/attention/ops/prefix_prefill.py
    in: context_attention_fwd
    assigns: NUM_WARPS
    last: true
    after: NUM_WARPS = bi100_tiles.NUM_WARPS
    when: {in: context_attention_fwd, assigns: NUM_WARPS}
  # Sites also spell it in lower case, or keep it at the top of the module. A number in the launch itself stays.
  - file: vllm/attention/ops/prefix_prefill.py
    in: context_attention_fwd
    assigns: num_warps
    last: true
    after: num_warps = bi100_tiles.NUM_WARPS
    when: {in: context_attention_fwd, assigns: num_warps}
  - file: vllm/attention/ops/prefix_prefill.py
    in: context_attention_fwd
    prepend: NUM_WARPS = bi100_tiles.NUM_WARPS
    unless: {in: context_attention_fwd, assigns: NUM_WARPS}
  - file: vllm/attention/ops/prefix_prefill.py
    append: import vllm.bi100_tiles as bi100_tiles
