"""A stand-in for xformers: dense attention in PyTorch."""
