"""The kernels. Each module has `run`, which takes a Batch, or for decode a Step, and returns the attention output."""
