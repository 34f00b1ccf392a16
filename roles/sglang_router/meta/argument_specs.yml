---
argument_specs:
  main:
    short_description: Let SGLang's MoE router skip the dead rows of speculative decoding
    description:
      - Applies the patch C(router_live), which gives C(moe_fused_gate) the parameter C(live).
      - Only a site's verify-cap adapter passes it. On stock SGLang the patch is inert.
    options:
      bi100_sglang_router_live:
        type: bool
        default: false
        description: >-
          Put C(DSV41_ROUTER_LIVE=1) in the service's environment. Refused unless that environment has
          C(DSV41_VERIFY_CAP), as C(1) to C(5) or C(conf:...).
