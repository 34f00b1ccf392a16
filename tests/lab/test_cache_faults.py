"""Copying, swapping and long decode on real engines: the release, the likeness, and the likeness with block_ops."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from lab import models, trees, virtual
from lab.fleet import SHAPES
from tests.support.patching import apply


def answers(site):
    environment = virtual.install(site, decode_limit=100) | {"HOME": str(site), "TMPDIR": str(site)}
    command = [sys.executable, Path(__file__).with_name("cache_requests.py"), models.tiny(SHAPES["cpu"])]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_the_likeness_can_neither_copy_nor_swap_nor_decode_past_its_limit(tmp_path):
    errors = {case: answer.get("error") for case, answer in answers(trees.vendor(tmp_path, bytecode=True)).items()}
    assert errors == {
        "fork": "module 'ixformer.functions' has no attribute 'copy_blocks'",
        "swap": "module 'ixformer.functions' has no attribute 'swap_blocks'",
        "fork and swap": "module 'ixformer.functions' has no attribute 'swap_blocks'",
        "at the limit": None,
        "past the limit": "V1 decode of 101 tokens would hang: the virtual device's limit is 100",
    }


def test_with_block_ops_it_gives_the_releases_answers(tmp_path):
    site = trees.vendor(tmp_path / "vendor", bytecode=True)
    assert apply(site, "block_ops") == {"block_ops": "applied"}
    patched, release = answers(site), answers(trees.release(tmp_path / "release", bytecode=True))
    for case in ("fork", "swap", "fork and swap"):
        assert patched[case] == {**release[case], "logprobs": pytest.approx(release[case]["logprobs"], abs=1e-3)}
        assert bool(patched[case]["swaps"]) == ("swap" in case)
    first, second = patched["fork"]["tokens"]
    assert first != second
