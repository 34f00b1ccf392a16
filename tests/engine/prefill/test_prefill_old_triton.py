"""Our kernel in the Triton of the vendor's image."""

import json
import subprocess
import sys
from pathlib import Path

from lab.cache import CACHE, cached


def test_triton_2_3_1_compiles_the_first_tiles_within_128_kib(engine):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "triton==2.3.1", "--target"]
    folder = CACHE / "releases" / f"triton-2.3.1-{sys.implementation.cache_tag}"
    cached(folder, lambda draft: subprocess.run([*pip, draft], check=True))
    command = [sys.executable, Path(__file__).with_name("compile_ahead.py")]
    done = subprocess.run(command, env={"PYTHONPATH": f"{folder}:{engine.site}"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    shared = json.loads(done.stdout)
    assert len(shared) == 5 and max(shared.values()) <= 128 << 10
