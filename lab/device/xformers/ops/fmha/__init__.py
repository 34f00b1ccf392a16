"""Where xformers keeps its masks and kernels."""

from . import flash  # noqa: F401
