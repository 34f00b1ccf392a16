"""Fits the process to CoreX: sets the environment, then installs each shim that a patch has put in this package."""

import os
from importlib import import_module
from importlib.util import find_spec

from vllm.bi100_compat.guards import logged_failure
from vllm.bi100_compat.settings import ENVIRONMENT

# ixformer_infer is last because it may run a site's script, which can import anything that the others wait for.
SHIMS = ("triton_stream", "ixformer_distributed", "ixformer_infer")

for variable, value in ENVIRONMENT.items():
    if value is not None:
        with logged_failure(f"setting {variable}"):
            os.environ[variable] = str(value)

for shim in SHIMS:
    if find_spec(f"{__name__}.{shim}"):
        with logged_failure(shim):
            import_module(f"{__name__}.{shim}").install()
