"""What goes into a baked image's program."""

import io
import subprocess
import sys
import zipfile

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs.specs import DEFAULTS, ROOT
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import program

EVERY_MODULE = """\
import importlib, sys, zipfile
sys.path.insert(0, sys.argv[1])
for name in zipfile.ZipFile(sys.argv[1]).namelist():
    if name.startswith("bi100/") and name.endswith(".py"):
        importlib.import_module(name[:-3].replace("/", "."))
"""


def test_it_has_no_secret_and_is_the_same_for_hosts_that_differ_in_nothing_of_its_own():
    own = {"bi100_api_key": "a", "bi100_service_env": {"HF_TOKEN": "b"}, "bi100_service_command": "vllm --api-key c"}
    own |= {"bi100_env": {"VLLM_API_KEY": "d"}, "bi100_accept_answers": True, "bi100_probe_again": True}
    assert program.build(DEFAULTS | own) == program.build(DEFAULTS)
    assert program.build(DEFAULTS | {"bi100_expect_path": "triton"}) != program.build(DEFAULTS)


def test_it_needs_only_the_standard_library(tmp_path):
    (tmp_path / "bi100").write_bytes(program.build(DEFAULTS))
    subprocess.run([sys.executable, "-IS", "-c", EVERY_MODULE, tmp_path / "bi100"], check=True)


def test_its_first_line_names_the_engines_python():
    built = program.build(DEFAULTS | {"bi100_python": "python3"})
    assert built.startswith(b"#!/usr/bin/env -S python3 -IS\n") and zipfile.is_zipfile(io.BytesIO(built))
    with pytest.raises(Refusal, match="bi100_python"):
        program.build(DEFAULTS | {"bi100_python": "/my env/python"})


def test_the_manual_names_each_variable():
    manual = (ROOT / "docs/containers.md").read_text()
    named = [f"`{name}`" if name in program.BAKED else f"`BI100_{name.upper()}`" for name in program.VARIABLES]
    assert [name for name in named if name not in manual] == []
