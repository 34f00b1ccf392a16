from tests.support.interpreted_triton import quick_triton  # noqa: F401
