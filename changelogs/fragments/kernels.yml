---
breaking_changes:
  - >-
    triton_prefill - ``fused`` and ``triton_release`` no longer compete by default, because their error can be tens of
    times that of ``safe``. Without them, a model with a sliding window or an fp8 cache is served by ``safe``. To keep
    them, set ``bi100_prefill_kernels`` to ``[safe, half, site, fused, triton_release, triton_paged]``.
bugfixes:
  - >-
    triton_prefill - the kernels ``half`` and ``decode_half`` no longer give NaN or wrong rows on large scores, such
    as a bias of the keys makes. ``half`` estimates each row's rounding error, and computes doubtful rows in float32.
  - >-
    triton_prefill - the tokens after a prompt's last block boundary have the same bits cold, cached, in any chunks
    and in any batch, with every kernel of this collection. Each sequence of a step is now computed by itself, so a
    step of many short prompts takes longer.
  - >-
    triton_prefill - ``safe``, ``half`` and their decode kernels launch only operations that operators' published code
    launches on a BI-V100. ``safe`` no longer turns TF32 on.
  - >-
    triton_prefill - ``triton_paged`` and ``decode_triton`` keep their accuracy where values cancel or weights are
    tiny. This makes ``triton_paged`` slower.
minor_changes:
  - >-
    triton_prefill - ``half`` multiplies keys once and not twice where attention is diffuse, which is faster over long
    contexts. It launches more operations, so a fast card takes longer over short ones.
  - >-
    benchmark - the table also gives each PyTorch kernel's bytes, its arithmetic, and an estimate of its least time on
    a BI-V100.
