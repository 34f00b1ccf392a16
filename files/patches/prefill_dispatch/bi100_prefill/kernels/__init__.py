"""The kernels. Each module has `run`, which takes a Batch or a DecodeStep, and returns the attention output."""
