---
format: 1
description: Give dead verify rows the routing of their request's first row, inside the router's kernel
family: sglang_router
package: sglang
versions: ">=0.5.21,<=1.0.1"
check: sglang.router_live_check
environment:
  - when: bi100_sglang_router_live
    set:
      DSV41_ROUTER_LIVE: "1"
    needs:
      DSV41_VERIFY_CAP: "[1-5]|conf:.+"
files:
  - src: router_live.py
    dest: sglang/router_live.py
  - src: router_live_rows.py
    dest: sglang/router_live_rows.py
  - src: router_live_check.py
    dest: sglang/router_live_check.py
  - src: bi100_verdicts.py
    dest: sglang/bi100_verdicts.py
edits:
  - file: &gate sglang/kernels/ops/moe/moe_fused_gate.py
    statement: import triton.language as tl
    after: from sglang.router_live_rows import LiveRows, source_rows

  # The kernel reads scores and token ids from each row's source. Its masks and stores keep the row itself.
  - file: *gate
    in: _router_triton_kernel
    add_parameter: live_ptr=None
  - file: *gate
    in: _router_triton_kernel
    add_parameter: "LIVE_STRIDE: tl.constexpr = 0"
  - file: *gate
    in: _router_triton_kernel
    statement: live_m = mask_m
    before: source_m = source_rows(offs_m, mask_m, live_ptr, LIVE_STRIDE)
  - file: *gate
    text: input_ids_ptr + offs_m *
    replace: input_ids_ptr + source_m *
  - file: *gate
    text: scores_ptr + offs_m[:, None]
    replace: scores_ptr + source_m[:, None]

  - file: *gate
    in: moe_fused_gate
    add_parameter: "live: Optional[torch.Tensor] = None"
  - file: *gate
    in: moe_fused_gate
    add_parameter: "live_stride: int = 6"
  - file: *gate
    in: moe_fused_gate
    statement: "if routed_scaling_factor is None:"
    before: live_rows = LiveRows(scores, live, live_stride, packed_out)
  - file: *gate
    in: moe_fused_gate
    assigns: extra
    after: extra.update(live_rows.kernel_arguments())
  - file: *gate
    versions: ">=1.0"
    in: moe_fused_gate
    assigns: live_rows
    after: live_rows.check_slots(dp_real_rows)

  # The routers that the function returns into early know nothing of `live`, so a copy follows them.
  - file: *gate
    text: moe_route_radix.route_radix(
    replace: live_rows.copying(moe_route_radix.route_radix)(
  - file: *gate
    versions: ">=0.5.23,<1.0"
    text: return _topk_gate_small_m(
    replace: return live_rows.copying(_topk_gate_small_m)(
  - file: *gate
    versions: ">=1.0"
    text: moe_route_warp.moe_route_warp(
    replace: live_rows.copying(moe_route_warp.moe_route_warp)(
