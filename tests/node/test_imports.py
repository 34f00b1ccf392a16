"""Whether another process runs from an install, as real Pythons find it."""

import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._patching.installs import Install
from ansible_collections.bi100.fleet.plugins.module_utils._places.imports import imports

SERVER = "import sys\nprint(__file__, flush=True)\nsys.stdin.read()\n"


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """Three installs: in a virtual environment, in a folder, and in the server's directory."""
    top = tmp_path_factory.mktemp("imports").resolve()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", top / "venv"], check=True)
    sites = [*top.glob("venv/lib/*/site-packages"), top / "corex-3.2.3", top / "work"]
    for site in sites:
        (site / "vllm").mkdir(parents=True)
        (site / "vllm/__init__.py").touch()
        (site / "vllm/server.py").write_text(SERVER)
    (top / "corex").symlink_to("corex-3.2.3")
    return top, sites


@pytest.mark.parametrize(
    ("python", "path", "directory"),
    [
        ("{top}/venv/bin/python", "", ""),
        ("python", "/nowhere", ""),
        ("venv/bin/python", "", ""),
        ("python", "/nowhere:{top}/corex:{top}/work", ""),
        ("python", "corex", ""),
        ("python", "{top}/corex", "work"),
    ],
)
def test_it_runs_from_the_install_that_its_python_finds_first(places, python, path, directory):
    top, sites = places
    env = {"PATH": f"{top}/venv/bin", "PYTHONPATH": path.format(top=top)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [python.format(top=top), "-m", "vllm.server"], env=env, cwd=top / directory, **pipes
    ) as server:
        found = (top / directory / Path(server.stdout.readline().strip())).resolve().parents[1]
        process = procs.find(server.pid)
        installs = [Install("vllm", str(site), str(site / "vllm"), "", "", "", (0, 0)) for site in sites]
        assert [Path(install.site) for install in installs if imports(process, install)] == [found]
    assert not imports(process, installs[0])  # it has ended
