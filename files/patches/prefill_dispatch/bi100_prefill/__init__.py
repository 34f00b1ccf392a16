"""Paged prefill and long decode for vLLM 0.6.3: kernels, a probe that judges them, and a dispatcher that obeys it."""
