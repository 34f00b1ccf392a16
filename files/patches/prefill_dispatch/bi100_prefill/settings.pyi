POLICY: str
KERNELS: list[str]
FALLBACK: str
SCRATCH_MIB: int
