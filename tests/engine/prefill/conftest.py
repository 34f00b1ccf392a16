"""The installed patches, in this process. Without a GPU, Triton kernels run under Triton's interpreter."""

import importlib
import io
import json
import os
import shutil
import sys
from contextlib import redirect_stdout
from unittest import mock

import pytest
import torch

from lab.releases import unpack
from tests.support.patching import apply

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import

RELEASE_FILES = [
    "vllm-0.6.3.dist-info/METADATA",
    "vllm/attention/backends/abstract.py",
    "vllm/attention/backends/xformers.py",
    "vllm/attention/ops/paged_attn.py",
    "vllm/attention/ops/prefix_prefill.py",
]
# Stand-ins for the rest of vLLM, which takes seconds to import. HAS_TRITON is as in the vendor's build.
STAND_INS = {
    "vllm/__init__.py": "",
    "vllm/_custom_ops.py": "def paged_attention_v1(output, *rest):\n    output.fill_(7)  # not ixformer's",
    "vllm/triton_utils.py": "HAS_TRITON = False",
    "vllm/logger.py": "from logging import getLogger as init_logger",
    "vllm/platforms.py": "class current_platform:\n    has_device_capability = lambda capability: True",
}
PATCHES = ("prefill_dispatch", "long_decode", "triton_tiles", "wide_head_prefill")
EVERY_KERNEL = {"bi100_prefill_kernels": ["safe", "half", "site", "fused", "triton_release", "triton_paged"]}
MODEL = {"heads": 4, "kv_heads": 2, "head_size": 64, "dtype": "float16", "block_size": 16, "kv_cache_dtype": "auto"}
LIMITS = {"sliding_window": None, "max_batched_tokens": 16, "max_model_len": 128}
REQUEST = {"format": 1, "model": MODEL | LIMITS, "known": {}, "hung": [], "risky": False, "budget": 120}


def forget_vllm():
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "vllm"}


class Engine:
    """A small vLLM install. Its attributes are the modules of vllm.bi100_prefill."""

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def __init__(self, site):
        self.site = site
        self.runtime_dir = site.with_name("state") / "runtime"

    def __getattr__(self, name):
        return self.module(f"bi100_prefill.{name}")

    def module(self, name):
        return importlib.import_module(f"vllm.{name}")

    def kernel(self, name):
        return self.module(f"bi100_prefill.kernels.{name}")

    def patch(self, *names, **settings):
        states = apply(self.site, *(names or PATCHES), state_dir=self.runtime_dir.parent, **EVERY_KERNEL | settings)
        self.prepare_runtime()
        self.restart()
        return states

    def prepare_runtime(self):
        for folder in ("verdicts", "marks", "evidence"):
            (self.runtime_dir / folder).mkdir(parents=True, exist_ok=True)

    def stamp(self, generation):
        stamp = {"generation": generation, "runtime_dir": str(self.runtime_dir)}
        (self.site / "vllm/bi100_prefill/stamp.json").write_text(json.dumps(stamp))

    def edit(self, path, old, new):
        file = self.site / "vllm" / path
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new, 1))

    def restart(self):
        forget_vllm()
        importlib.invalidate_caches()

    def geometry(self, **changes):
        return self.batch.Geometry(4, 2, 64, torch.float16, 16)._replace(**changes)

    def make(self, shape=((9, 20),), sharpness=1.0, **changes):
        return self.synthetic.make_batch(self.geometry(**changes), shape, self.device, sharpness)

    def step(self, lengths=(50,), sharpness=1.0, **changes):
        shape = [(1, length - 1) for length in lengths]
        return self.synthetic.make_step(self.geometry(**changes), shape, self.device, sharpness)

    def decode(self, step):
        """Call forward_decode as xformers.py does."""
        forward = self.module("attention.ops.paged_attn").PagedAttention.forward_decode
        return forward(*step[:5], max(step.lengths), step.kv_cache_dtype, step.head_mapping, step.scale, *step[9:])

    def error(self, output, batch):
        return self.synthetic.worst_error(output, self.synthetic.reference(batch))

    def forward(self, batch, **more):
        """Call forward_prefix as xformers.py does."""
        return self.module("attention.ops.paged_attn").PagedAttention.forward_prefix(
            *batch[:3],
            batch.kv_cache_dtype,
            *batch[3:9],
            batch.lengths.max_query,
            batch.alibi_slopes,
            batch.sliding_window or None,
            batch.k_scale,
            batch.v_scale,
            **more,
        )

    def fingerprint(self, name):
        candidates = self.catalog.decode_candidates if name.startswith("decode") else self.catalog.candidates
        (kernel,) = (kernel for kernel in candidates(self.geometry()) if kernel.name == name)
        return kernel.fingerprint(self.geometry(), self.card.identify(self.device))

    def store(self, record):
        """Keep a verdict, as the node does."""
        path = self.runtime_dir / "verdicts" / f"{record['fingerprint']}.json"
        path.write_text(json.dumps({"format": 1, **record}))

    def probe_events(self, module="probe", model=(), **changes):
        """Run a check in this process, and keep its verdicts."""
        request = REQUEST | {"model": None if model is None else REQUEST["model"] | dict(model)} | changes
        with mock.patch("sys.stdin", io.StringIO(json.dumps(request))), redirect_stdout(io.StringIO()) as output:
            getattr(self, module).main()
        events = [json.loads(line[6:]) for line in output.getvalue().splitlines() if line.startswith("BI100 ")]
        for event in events:
            if event["event"] == "verdict" and event["verdict"] not in ("not_tried", "unavailable"):
                self.store(event)
        return events

    def known(self):
        return {path.stem: json.loads(path.read_text()) for path in (self.runtime_dir / "verdicts").iterdir()}

    def evidence(self):
        (path,) = (self.runtime_dir / "evidence").iterdir()
        record = json.loads(path.read_text())
        assert path.name == f"{record['pid']}-{record['start']}.json"
        return record


@pytest.fixture(scope="session")
def installs(tmp_path_factory):
    """An unpatched install, and one with the default settings, except that every kernel competes."""
    plain, patched = (tmp_path_factory.mktemp(name) / "site" for name in ("plain", "patched"))
    for name in (*RELEASE_FILES, *STAND_INS):
        (plain / name).parent.mkdir(parents=True, exist_ok=True)
        (plain / name).write_text(
            STAND_INS[name] if name in STAND_INS else (unpack("vllm", "0.6.3") / name).read_text()
        )
    Engine(plain).edit("attention/ops/paged_attn.py", "        if use_v1:", "        use_v1 = True\n        if use_v1:")
    apply(shutil.copytree(plain, patched), *PATCHES, **EVERY_KERNEL)
    return plain, patched


def load(site, tmp_path, monkeypatch):
    engine = Engine(shutil.copytree(site, tmp_path / "site"))
    monkeypatch.syspath_prepend(engine.site)
    others = forget_vllm()
    yield engine
    forget_vllm()
    sys.modules.update(others)


@pytest.fixture
def unpatched(installs, tmp_path, monkeypatch):
    yield from load(installs[0], tmp_path, monkeypatch)


@pytest.fixture
def engine(installs, tmp_path, monkeypatch):
    for engine in load(installs[1], tmp_path, monkeypatch):
        engine.prepare_runtime()
        engine.stamp("first")
        yield engine
