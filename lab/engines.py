"""Lab nodes that serve a newer engine on the CPU, from its makers' own wheel."""

import csv
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab import models, processes, releases
from lab.cache import CACHE, ROOT
from lab.fleet import Lab
from lab.node import BIN, MARKER, SERVED_NAME, SITE, Node

STAND_INS = Path(__file__).with_name("engine_stand_ins")
SHAPE = models.Shape(heads=4, kv_heads=2, head_size=64)
# Up to 130 MB that a CPU never reads: sources for a GPU's compiler, and a front end in Rust that is off by default.
_UNUSED = shutil.ignore_patterns("__pycache__", "*.cu", "*.cuh", "*.h", "*.hpp", "vllm-rs")
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    # Nothing leaves the machine.
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
}


@dataclass(frozen=True)
class EngineRelease:
    """A release of vLLM or SGLang, with the flags and variables under which it serves on a CPU."""

    name: str
    version: str
    main_module: str  # of its command
    flags: Sequence[str]
    environment: Mapping[str, str]

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


VLLM = EngineRelease(
    "vllm",
    "0.36.0",
    "vllm.entrypoints.cli.main",
    flags=[
        *("--enforce-eager", "--max-model-len", "2048", "--max-num-batched-tokens", "256", "--max-num-seqs", "16"),
        *("--kv-cache-memory-bytes", "200000000", "--compilation-config", '{"custom_ops":["none"]}'),
    ],
    environment={
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
    },
)
SGLANG = EngineRelease(
    "sglang",
    "1.0.1",
    "sglang.cli.main",
    flags=[
        *("--device", "cpu", "--attention-backend", "torch_native", "--sampling-backend", "pytorch"),
        *("--disable-decode-cuda-graph", "--disable-prefill-cuda-graph", "--sleep-on-idle", "--enable-metrics"),
        *("--max-total-tokens", "8192", "--context-length", "2048", "--chunked-prefill-size", "256"),
    ],
    environment={"SGLANG_USE_CPU_ENGINE": "1", "SGLANG_HOST_IP": "127.0.0.1"},
)
ENGINES = {str(engine): engine for engine in (VLLM, SGLANG)}


def add_nodes(lab: Lab, nodes: int, engine: str, model: str | None = None) -> Lab:
    """Make the nodes that are missing, and start none. `engine` is one of `ENGINES`, and `model` a folder."""
    release = ENGINES[engine]
    python = _set_up(release)
    weights = model or models.tiny(SHAPE)
    for number in range(len(lab.nodes) + 1, nodes + 1):
        folder = lab.folder / f"node{number}"
        port = processes.free_port([node.port for node in lab.nodes])
        command = [
            *(release.name, "serve", str(weights), "--host", "127.0.0.1", "--port", str(port)),
            *("--served-model-name", SERVED_NAME, "--dtype", "float32", *release.flags),
        ]
        folder.mkdir(parents=True)
        try:
            _install(folder, release, python)
        except BaseException:
            shutil.rmtree(folder)
            raise
        variables = _variables(folder, release, python, command) | {"lab_made_with": {"engine": engine, "model": model}}
        lab.nodes.append(Node(folder.name, folder, variables))
        lab.save()
    return lab


def _set_up(engine: EngineRelease) -> Path:
    """Install the engine's dependencies if they are missing, and return the interpreter that has them."""
    name = f"{engine.name}-{engine.version}"
    if subprocess.run([sys.executable, ROOT / "scripts/setup", name], stdout=sys.__stderr__).returncode:
        raise RuntimeError(f"could not install what {engine} needs; see above")
    return (CACHE / "envs" / name).resolve() / "bin/python"


def _install(folder: Path, engine: EngineRelease, python: Path) -> None:
    """Copy the engine and its stand-ins into a node's folder, and write the engine's command."""
    site = folder / SITE
    shutil.copytree(releases.unpack(engine.name, engine.version), site, ignore=_UNUSED)
    _forget_missing_files(site, site / f"{engine.name}-{engine.version}.dist-info/RECORD")
    shutil.copytree(STAND_INS, site, ignore=_UNUSED, dirs_exist_ok=True)
    (site / "sitecustomize.py").write_text(f"import lab_{engine.name}\n")
    script = folder / BIN / engine.name
    script.parent.mkdir()
    script.write_text(f'#!{python}\nfrom {engine.main_module} import main\n\nif __name__ == "__main__":\n    main()\n')
    script.chmod(0o755)
    (folder / "home").mkdir()


def _forget_missing_files(site: Path, record: Path) -> None:
    """Drop the files that weren't copied from the wheel's RECORD, or their absence would count as a hand edit."""
    with record.open(newline="") as file:
        rows = [row for row in csv.reader(file) if (site / row[0]).exists()]
    with record.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def _variables(folder: Path, engine: EngineRelease, python: Path, command: list[str]) -> dict[str, Any]:
    """Return a node's host variables."""
    environment = {
        **_ENVIRONMENT,
        **engine.environment,
        MARKER: str(folder),
        "PYTHONPATH": str(folder / SITE),
        "PATH": os.pathsep.join([str(folder / BIN), os.defpath]),
        "HOME": str(folder / "home"),
    }
    return {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "bi100_python": str(python),
        "bi100_env": environment,
        "bi100_state_dir": str(folder / "state"),
        "bi100_service_command": command,
        "bi100_service_dir": str(folder / "home"),
        "bi100_service_take_over": True,
        # On a CPU, timings mostly show what else the machine is doing. These ratios keep them from failing the gate.
        "bi100_first_token_ratio": 1000,
        "bi100_token_time_ratio": 1000,
    }
