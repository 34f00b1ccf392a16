"""Both patches as a node meets them: one site folder, and a fresh interpreter."""

import json
import os
import subprocess
import sys

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal

from lab import extras
from tests.kernels import trees
from tests.support import patching


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    environment = extras.add(site, "flashinfer-python", "0.6.18") | extras.add(site, "sglang", "0.5.21")
    if trees.DEVICE.type == "cuda":
        del environment["TRITON_INTERPRET"]
    state = tmp_path_factory.mktemp("state")
    patching.apply(site, *trees.PATCHES.values(), state_dir=state, bi100_flashinfer_always_on=True)

    def run(*arguments, **more):
        env = os.environ | environment | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": ""} | more
        command = [sys.executable, *arguments]
        child = subprocess.run(command, input=json.dumps(trees.REQUEST), env=env, capture_output=True, text=True)
        assert child.returncode == 0, child.stderr
        return child.stdout

    return run


def test_the_flashinfer_check_passes_with_plan_decorated(python):
    output = python("-m", "flashinfer.sparse_check", FLASHINFER_LOGLEVEL="1")
    assert "VariableBlockSparseAttentionWrapper.plan" in output
    done = trees.events(output)[-1]
    assert (done["passed"], done["path"]) == (True, "triton")


def test_the_router_check_passes_with_the_gate_decorated(python):
    output = python("-m", "sglang.router_live_check", SGLANG_KERNEL_API_LOGLEVEL="1")
    assert "moe_fused_gate" in output
    assert trees.events(output)[-1]["passed"] is True


def test_a_setting_makes_it_always_on(python):
    assert python("-c", "from flashinfer import sparse_patch; print(sparse_patch.is_on())").endswith("True\n")


def test_an_older_sglang_is_refused_with_the_supported_range(tmp_path):
    extras.add(tmp_path / "site", "sglang", "0.5.20")
    with pytest.raises(Refusal, match=r"supports sglang >=0\.5\.21,<=1\.0\.1, and this is 0\.5\.20"):
        patching.apply(tmp_path / "site", "router_live", state_dir=tmp_path / "state")


def router_environment(on, cap):
    service = {} if cap is None else {"DSV41_VERIFY_CAP": cap}
    (patch,) = patching.selection("router_live", bi100_sglang_router_live=on, bi100_service_env=service).patches
    return patch.environment


@pytest.mark.parametrize("cap", ["1", 5, "conf:0.1"])
def test_a_setting_turns_the_adapter_on(cap):
    assert router_environment(True, cap) == {"DSV41_ROUTER_LIVE": "1"}
    assert router_environment(False, cap) == {}


@pytest.mark.parametrize("cap", [None, "", "0", "6", "15", "conf:"])
def test_that_setting_is_refused_without_a_verify_cap(cap):
    with pytest.raises(Refusal, match="DSV41_VERIFY_CAP"):
        router_environment(True, cap)
