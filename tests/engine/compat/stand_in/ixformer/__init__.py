"""A stand-in for ixformer, which isn't public: the names of CoreX 3.2.3 that the shims build on, and no more."""
