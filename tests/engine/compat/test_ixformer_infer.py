"""ixformer_infer, against a stand-in for ixformer."""

import pytest


@pytest.fixture
def site(site):
    site.add_ixformer_stand_in()
    site.patch("ixformer_infer")
    return site


def test_linear_functions(site):
    site.run("""
        import pytest, torch, vllm
        from ixformer.inference import infer

        torch.manual_seed(0)
        x, weight, bias = torch.randn(2, 3, 8).double(), torch.randn(5, 8).double(), torch.randn(5).double()
        y = x @ weight.T + bias
        activated = {-1: y, 3: y * (1 + torch.erf(y / 2**0.5)) / 2, 4: y.clamp(min=0), 12: y / (1 + torch.exp(-y))}
        for code, expected in activated.items():
            output = torch.zeros_like(y)
            assert infer.linear(x, weight, code, bias, output, True) is output
            torch.testing.assert_close(output, expected)
        torch.testing.assert_close(infer.linear(x, weight), x @ weight.T)
        torch.testing.assert_close(infer.linear_ex(x, weight, bias), y)
        infer.mixed_type_linear(x.float(), weight, bias, output)
        torch.testing.assert_close(output, y)
        with pytest.raises(ValueError, match="act_type 7"):
            infer.linear(x, weight, 7)
    """)


def test_other_names_come_from_the_native_functions(site):
    site.run("""
        import pytest, vllm
        from ixformer._C.infer import layer_norm
        from ixformer._C import infer

        assert layer_norm == "layernorm_forward"
        assert infer.conv == "conv2d_forward"
        assert infer.ixinfer_flash_attn_unpad == "ixinfer_flash_attn_unpad_fwd"
        assert infer.vllm_rotary_embedding == "vllm_rotary_embedding_neox"
        assert infer.rms_norm == "rms_norm_forward"
        assert infer.silu_and_mul == "silu_and_mul"
        with pytest.raises(AttributeError, match="has no topk_forward or topk$"):
            infer.topk
    """)


@pytest.mark.parametrize(
    ("package", "imports"),
    [
        pytest.param("", "ixformer._C, vllm", id="imported before vllm"),
        pytest.param("import ixformer.inference", "vllm, ixformer", id="needed by ixformer's own import"),
        pytest.param(
            "import sys, types\n_C = sys.modules['ixformer._C'] = types.ModuleType('_C')\n_C._functions = None",
            "vllm, ixformer",
            id="registered without an import",
        ),
    ],
)
def test_any_order_of_imports(site, package, imports):
    site.write({"ixformer/__init__.py": package})
    site.run(f"import {imports}; assert callable(ixformer._C.infer.linear)")


def test_native_infer_is_left_alone(site):
    site.write({"ixformer/_C.py": "infer = _functions = 'native'", "vllm/patch_ixformer_infer.py": "print('ran')"})
    assert site.run("import vllm, ixformer._C; assert ixformer._C.infer == 'native'").stdout == ""


def test_sites_script_takes_precedence(site):
    site.write({"vllm/patch_ixformer_infer.py": "import ixformer._C\nvars(ixformer._C).setdefault('infer', 'site')"})
    site.run("import vllm, ixformer.inference; assert ixformer.inference.infer == 'site'")


@pytest.mark.parametrize("script", ["raise OSError('no SDK')", "raise SystemExit('no SDK')", "no SDK"])
def test_sites_failing_script_is_logged_and_replaced(site, script):
    site.write({"vllm/patch_ixformer_infer.py": script})
    done = site.run("import vllm, ixformer.inference; assert ixformer.inference.infer.conv == 'conv2d_forward'")
    assert done.stdout == ""
    assert "patch_ixformer_infer.py failed" in done.stderr
    assert "no SDK" in done.stderr
