"""Stand-in for SDK 0.6.0's package, which can't be imported without `_C.infer`."""

from ixformer._C import infer  # noqa: F401
