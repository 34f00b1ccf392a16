"""triton_stream, against the real Triton 2.3.1."""

import subprocess
import sys

import pytest

from lab.cache import CACHE, cached


@pytest.fixture(scope="module")
def old_triton():
    """Installed, not just unpacked: it can't be imported without its native library for this Python."""

    def install(folder):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*pip, "triton==2.3.1"], check=True)

    return cached(CACHE / "releases" / f"triton-2.3.1-{sys.implementation.cache_tag}", install)


def test_old_triton_gets_the_function(site, old_triton):
    site.patch("triton_stream")
    done = site.run(
        """
        import triton.runtime.jit
        assert triton.__version__ == "2.3.1" and not hasattr(triton.runtime.jit, "get_cuda_stream")

        import vllm, torch
        from triton.runtime.jit import get_cuda_stream

        torch._C._cuda_getCurrentRawStream = lambda device: 100 + device  # no card here
        assert (get_cuda_stream(), get_cuda_stream(device_index=3)) == (100, 103)
        del torch._C._cuda_getCurrentRawStream
        assert get_cuda_stream(3) == 0
        """,
        old_triton,
    )
    assert done.stdout == ""


def test_inductor_finds_it_after_import_vllm(site, old_triton):
    site.patch("triton_stream")
    site.run("import vllm; from triton.runtime.jit import get_cuda_stream, KernelInterface", old_triton)


def test_tritons_own_function_is_left_alone(site):
    site.write({"triton/__init__.py": "", "triton/runtime/jit.py": "get_cuda_stream = 'own'"})
    site.patch("triton_stream")
    site.run("import vllm, triton.runtime.jit; assert triton.runtime.jit.get_cuda_stream == 'own'")
