major_changes:
  - The new default patch ``long_decode`` sends decode steps above ``bi100_decode_limit`` (32,768 tokens) away from the
    vendor's kernel. A site's own long decode is kept as the kernel ``decode_site``, and serves unless one of ours is faster.
  - A site's own ``forward_prefix`` is no longer dropped. It is kept whole as the kernel ``site``, serves until a probe has
    run, and then competes.
  - The new kernels ``half`` and ``decode_half`` use only 16-bit matrix products, and a BI-V100 probes and uses them by default.
minor_changes:
  - If you have set ``bi100_prefill_kernels``, add ``half`` and ``site`` to it, or they won't compete.
  - The probe times the server's own chunk size and length, so every node probes afresh at its next rollout.
  - With ``bi100_prefill_fallback=site``, a site's function that reaches Triton or fused attention now needs
    ``bi100_probe_risky_kernels`` on a BI-V100.
  - The tables and the JSON of ``benchmarks/prefill.py`` have new shapes and columns, and include decode.
