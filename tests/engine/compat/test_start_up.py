"""What `import vllm` does with the corex_compat patches, and what it must not do."""

import pytest

SHIMS = ["triton_stream", "ixformer_infer", "ixformer_distributed"]


def test_spawned_worker_gets_the_environment_and_the_shims(site):
    site.add_ixformer_stand_in()
    site.patch(*SHIMS)
    done = site.run(
        """
        import multiprocessing, os

        def worker():
            import vllm
            import ixformer.inference
            names = "NCCL_CUMEM_ENABLE", "PYTORCH_NVML_BASED_CUDA_CHECK", "TORCHINDUCTOR_COMPILE_THREADS"
            return [os.environ[name] for name in names], ixformer.inference.infer.conv

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.apply(worker) == (["0", "1", "1"], "conv2d_forward")
        """,
        NCCL_CUMEM_ENABLE="1",
    )
    assert done.stdout == done.stderr == ""


def test_import_loads_none_of_the_libraries(site):
    site.add_ixformer_stand_in()
    site.patch(*SHIMS)
    site.run("import sys, vllm; assert not {'torch', 'triton', 'ixformer'} & set(sys.modules)")


def test_missing_library_stays_missing_in_silence(site):
    site.write({"vllm/patch_ixformer_infer.py": "print('ran')"})
    site.patch(*SHIMS)
    done = site.run("import importlib.util, vllm; assert importlib.util.find_spec('ixformer') is None")
    assert done.stdout == done.stderr == ""


def test_sites_mapping_stays_text_and_a_bad_entry_costs_only_itself(site):
    text = 'it\'s "quoted"\n\\ 值'
    site.patch("env_override", bi100_env_overrides={"A=B": "1", "NUMBER": 4, "TEXT": text, "UNSET": None})
    done = site.run(f"""
        import os, vllm
        assert (os.environ["NUMBER"], os.environ["TEXT"]) == ("4", {text!r})
        assert not {{"UNSET", "NCCL_CUMEM_ENABLE"}} & set(os.environ)
    """)
    assert "setting A=B failed" in done.stderr


@pytest.mark.parametrize("own_import", ["", "import vllm.env_override\n", "from . import env_override\n"])
def test_sites_own_env_override_runs_after_the_shims(site, own_import):
    site.add_ixformer_stand_in()
    init = own_import + (site.folder / "vllm/__init__.py").read_text()
    own = "import os, ixformer.inference\nSEEN = os.environ['NCCL_CUMEM_ENABLE']"
    site.write({"vllm/__init__.py": init, "vllm/env_override.py": own})
    site.patch("ixformer_infer")
    site.run("import vllm; assert vllm.env_override.SEEN == '0'")


def test_shim_that_fails_is_logged_and_the_import_goes_on(site):
    site.add_ixformer_stand_in()
    native = """
        _functions = None
        def __getattr__(name):
            raise (OSError if name == "infer" else AttributeError)(name)
    """
    site.write({"ixformer/_C.py": native})
    site.patch(*SHIMS)
    done = site.run("import vllm, ixformer._C")
    assert done.stdout == ""
    assert "mending ixformer._C failed" in done.stderr
    assert "OSError: infer" in done.stderr
