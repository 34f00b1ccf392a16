"""A stand-in for the parts of ixformer that the lab calls. The real one is not public."""
