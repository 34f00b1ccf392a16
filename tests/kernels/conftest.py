"""With a GPU these tests run the compiled kernels and SGLang's CUDA routers; without one, Triton's interpreter."""

import os

import torch

from tests.support.interpreted_triton import quick_triton  # noqa: F401

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import
