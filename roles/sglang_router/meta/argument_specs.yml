---
argument_specs:
  main:
    short_description: Keep unused draft tokens from loading experts in SGLang's speculative decoding
    description:
      - Applies the patch C(router_live), which gives SGLang's mixture-of-experts router, C(moe_fused_gate), the parameter
        C(live). It says how many of each request's tokens are verified, and the others load no further experts.
      - On stock SGLang this changes nothing. It helps only if your own code limits how many draft tokens are verified,
        and passes that parameter.
    options:
      bi100_sglang_router_live:
        type: bool
        default: false
        description: >-
          Tell that code to pass C(live), by putting C(DSV41_ROUTER_LIVE=1) in the service's environment. Refused unless
          that environment also has its limit, C(DSV41_VERIFY_CAP), as C(1) to C(5) or a value that starts with C(conf:).
