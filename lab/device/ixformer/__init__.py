"""A stand-in for the part of ixformer 0.4.0 that vLLM's dense models call. It has no name that the real one lacks."""

from .functions import *  # noqa: F403
