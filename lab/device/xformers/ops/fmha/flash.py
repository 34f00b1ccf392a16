"""The kernel that the vendor's build asks for."""


class FwOp:
    """The stand-in computes the same, whichever kernel is named."""
