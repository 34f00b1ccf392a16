"""The kernels. Each module has `run(batch, **tiles)`, which returns the attention output."""
