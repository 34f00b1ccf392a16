"""Really patched copies of FlashInfer and SGLang, imported into this process."""

import contextlib
import importlib
import importlib.util
import io
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from lab import extras, releases
from tests.support import patching

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
GATE = "sglang.kernels.ops.moe.moe_fused_gate"
PATCHES = {"flashinfer-python": "flashinfer_kv_indices", "sglang": "router_live"}
REQUEST: dict[str, Any] = {"format": 1, "model": None, "known": {}, "hung": [], "risky": False, "budget": 120}


@contextlib.contextmanager
def patched(distribution: str, version: str) -> Iterator[Path]:
    """Make a patched release importable, and forget its modules afterwards."""
    package = distribution.removesuffix("-python")
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder, "site-packages")  # under any other name, Hypothesis parses every module in it
        environment = extras.add(site, distribution, version)
        if DEVICE.type == "cuda":
            del environment["TRITON_INTERPRET"]
        name = PATCHES[distribution]
        assert patching.apply(site, name, state_dir=Path(folder, "state")) == {name: "applied"}
        sys.path.insert(0, str(site))
        try:
            with mock.patch.dict(os.environ, environment):
                yield site
        finally:
            sys.path.remove(str(site))
            for module in [module for module in sys.modules if module.partition(".")[0] == package]:
                del sys.modules[module]


def stock(distribution: str, version: str, name: str) -> ModuleType:
    """The release's own file of the module `name`, loaded beside the patched one."""
    importlib.import_module(name)
    path = releases.unpack(distribution, version) / f"{name.replace('.', '/')}.py"
    spec = importlib.util.spec_from_file_location(f"{name}_stock", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with mock.patch.object(sys, "dont_write_bytecode", True):
        spec.loader.exec_module(module)
    vars(module)["torch"] = sys.modules[name].torch  # the lab's stand-in, where there is one
    return module


def events(output: str) -> list[dict[str, Any]]:
    return [json.loads(line.removeprefix("BI100 ")) for line in output.splitlines() if line.startswith("BI100 ")]


def run_check(name: str, **request: Any) -> list[dict[str, Any]]:
    """Run a check in this process, where a test can plant a fault in it."""
    stdin = io.StringIO(json.dumps(REQUEST | request))
    with mock.patch.object(sys, "stdin", stdin), contextlib.redirect_stdout(io.StringIO()) as output:
        importlib.import_module(name).main()
    return events(output.getvalue())
