"""Ember's configuration, for transformers."""

from transformers.models.llama import LlamaConfig


class EmberConfig(LlamaConfig):
    model_type = "ember"
