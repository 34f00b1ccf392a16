import importlib
import inspect
import runpy
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels import trees
from tests.kernels.trees import DEVICE, GATE

# The interpreter's time goes by programs, and one program takes four rows of up to 64 experts.
WIDE, MEDIUM = (384, 128) if DEVICE.type == "cuda" else (48, 64)
USUAL = {"experts": WIDE, "topk": 6, "scoring_func": "sqrtsoftplus"}
ROUTERS = {
    "usual": USUAL | {"stride": 4},
    "everything": USUAL | {"sqrtsoftplus_log1p": True, "token_bias": True, "padding": True, "packed": True},
    "half": USUAL
    | {"topk": 2, "dtype": torch.float16, "token_bias": True, "padding": True, "renormalize_epsilon": 1e-20},
    "sigmoid": {"experts": 48, "topk": 3, "stride": 5, "token_bias": True, "packed": True, "dtype": torch.bfloat16},
    "softmax": {
        "experts": 100,
        "topk": 2,
        "scoring_func": "softmax",
        "moe_softcapping": 3.0,
        "bias": None,
        "stride": 3,
    },
    "grouped": {"experts": MEDIUM, "topk": 3, "num_expert_group": 4, "topk_group": 2, "stride": 2, "padding": True},
    "shared": {
        "experts": MEDIUM,
        "topk": 3,
        "num_fused_shared_experts": 1,
        "routed_scaling_factor": 2.5,
        "apply_routed_scaling_factor_on_output": True,
        "padding": True,
        "packed": True,
    },
    "radix": {"experts": 896, "topk": 16},
}


@pytest.fixture(scope="module", params=["0.5.21", "0.5.23", "1.0.1"])
def release(request):
    with trees.patched("sglang", request.param):
        gate = importlib.import_module(GATE)
        yield SimpleNamespace(version=request.param, gate=gate, stock=trees.stock("sglang", request.param, GATE))


def only(version):
    return pytest.mark.parametrize("release", [version], indirect=True)


def inputs(rows, experts, seed=0, dtype=torch.float32, token_bias=False):
    random = torch.Generator().manual_seed(seed)
    arguments = {
        "scores": torch.randn(rows, experts, generator=random).to(DEVICE, dtype),
        "bias": torch.randn(experts, generator=random).to(DEVICE) / 8,
    }
    if token_bias:
        arguments["bias_alt"] = torch.randn(experts, generator=random).to(DEVICE)
        arguments["input_ids"] = torch.randint(2, (rows,), generator=random).to(DEVICE)
        arguments["bias_alt_token_id"] = 1
    return arguments


def bits(module, arguments, packed=False, **more):
    """Ids, weights and packed output side by side."""
    if packed:
        shape = (len(arguments["scores"]), arguments["topk"])
        more["packed_out"] = torch.full(shape, 12345, dtype=torch.int32, device=DEVICE)
    weights, ids = module.moe_fused_gate(**arguments, **more)
    return torch.cat([ids, weights.view(torch.int32), *([more["packed_out"]] if packed else [])], 1).tolist()


def assert_routes_then_copies(release, arguments, live, stride=6, padded=(), packed=False):
    routed = bits(release.stock, arguments, packed)
    expected = [
        routed[row if row % stride < live[row // stride] or row in padded else row - row % stride]
        for row in range(len(routed))
    ]
    buffer = torch.tensor(live + [0] * (64 - len(live)), device=DEVICE)
    got = bits(release.gate, arguments, packed, live=buffer, live_stride=stride)
    assert got == expected
    assert {row for row, values in enumerate(got) if values[0] == -1} == set(padded)
    return routed


def check_property(release, data, experts, stride=6, dtype=torch.float32, slots=0, **options):
    token_bias, padding, packed = (options.pop(name, False) for name in ("token_bias", "padding", "packed"))
    requests = 2 * slots or data.draw(st.integers(2, 3 if DEVICE.type == "cpu" else 64))
    rows = requests * stride
    # The first request has dead rows in every example.
    live = [data.draw(st.integers(0, stride if request else stride - 1)) for request in range(requests)]
    arguments = inputs(rows, experts, data.draw(st.integers(0, 2**16)), dtype, token_bias) | options
    padded = set()
    if padding:
        count = rows - data.draw(st.integers(0, rows))
        arguments["num_token_non_padded"] = torch.tensor([count], dtype=torch.int32, device=DEVICE)
        padded |= set(range(count, rows))
    if slots:
        size = rows // slots
        real = [size - data.draw(st.integers(0, size)) for _ in range(slots)]
        arguments["dp_real_rows"] = torch.tensor(real, device=DEVICE)
        padded |= {row for row in range(rows) if row % size >= real[row // size]}
    assert_routes_then_copies(release, arguments, live, stride, padded, packed)


seeded = settings(max_examples=3 if DEVICE.type == "cpu" else 40, derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize("router", ROUTERS)
@seeded
@given(data=st.data())
def test_live_equals_routing_then_copying(release, router, data):
    check_property(release, data, **ROUTERS[router])


@only("1.0.1")
@pytest.mark.parametrize("router", ["shared", "sigmoid", "radix"])
@seeded
@given(data=st.data())
def test_data_parallel_padding_stays_on_its_row(release, router, data):
    check_property(release, data, slots=2, **ROUTERS[router])


@only("1.0.1")
@seeded
@given(data=st.data())
def test_the_warp_router_is_followed_by_a_copy(release, data):
    def stand_in(scores, bias, topk, **options):
        """The Triton router with its slots reversed, so that going round this router would show."""
        with mock.patch.object(warp, "covered", return_value=False):
            routes = release.stock.moe_fused_gate(scores, bias, topk, **options)
        return tuple(table.flip(1) for table in routes)

    warp = release.gate.moe_route_warp
    router = mock.Mock(wraps=warp.moe_route_warp if DEVICE.type == "cuda" else stand_in)
    with mock.patch.multiple(warp, moe_route_warp=router, covered=lambda *_: True, bias_layout_ok=lambda *_: True):
        check_property(release, data, slots=2, **ROUTERS["shared"])
    assert router.call_count == 2


@only("0.5.23")
def test_the_sm120_router_is_followed_by_a_copy(release, monkeypatch):
    class OnCuda(torch.Tensor):
        is_cuda = True

    sm120 = SimpleNamespace(**vars(torch) | {"cuda": SimpleNamespace(get_device_capability=lambda _: (12, 0))})
    monkeypatch.setenv("SGLANG_OPT_SM120_MTP_ROUTER_TOP22", "1")
    for module in (release.gate, release.stock):
        monkeypatch.setattr(module, "torch", sm120)
        monkeypatch.setattr(module, "_router_triton_kernel", None)
    arguments = inputs(2, 512) | {"topk": 22}
    arguments["scores"] = arguments["scores"].as_subclass(OnCuda)
    assert_routes_then_copies(release, arguments, [1], stride=2)


@pytest.mark.parametrize(("experts", "topk"), [(384, 6), (896, 16)])
def test_no_rows(release, experts, topk):
    live = torch.ones(64, dtype=torch.int64, device=DEVICE)
    arguments = inputs(0, experts, dtype=torch.float16 if DEVICE.type == "cuda" else torch.float32)
    weights, ids = release.gate.moe_fused_gate(**arguments, topk=topk, live=live)
    assert weights.shape == ids.shape == (0, topk)


@pytest.mark.parametrize(("experts", "topk"), [(384, 6), (896, 16)])
def test_without_live_it_is_the_stock_router(release, experts, topk):
    arguments = inputs(2, experts) | {"topk": topk}
    assert bits(release.gate, arguments) == bits(release.stock, arguments)


def test_live_may_be_a_strided_int32_view_and_the_stride_defaults_to_six(release):
    live = torch.tensor([1, 6, 2, 6], dtype=torch.int32, device=DEVICE)[::2]
    arguments = inputs(12, 48) | {"topk": 3}
    routed = bits(release.stock, arguments)
    assert bits(release.gate, arguments, live=live) == [routed[row] for row in (0, 0, 0, 0, 0, 0, 6, 7, 6, 6, 6, 6)]


@pytest.mark.parametrize(
    ("live", "stride", "message"),
    [
        ([1, 1], 6, "int32 or int64 tensor, got list"),
        (torch.ones(2, device=DEVICE), 6, "int32 or int64 tensor, got torch.float32"),
        (torch.ones(2, dtype=torch.int64, device="meta"), 6, "live is on meta"),
        (torch.tensor([1], device=DEVICE), 6, "each of 2 requests"),
        (torch.tensor([[1], [1]], device=DEVICE), 6, "must be 1-D"),
        (torch.tensor([1, 1, 1], device=DEVICE), 5, "12 rows don't divide by live_stride 5"),
        (torch.tensor([1, 1], device=DEVICE), 0, "positive integer"),
    ],
)
def test_bad_live_is_refused_before_any_early_return(release, live, stride, message):
    with pytest.raises((TypeError, ValueError), match=message):
        release.gate.moe_fused_gate(**inputs(12, 896), topk=16, live=live, live_stride=stride)


@only("1.0.1")
def test_data_parallel_slots_that_cut_a_request_are_refused(release):
    counts = torch.tensor([1, 1, 1], device=DEVICE)
    with pytest.raises(ValueError, match="2 DP slots of whole requests"):
        release.gate.moe_fused_gate(**inputs(18, 384), topk=6, live=counts, dp_real_rows=counts[:2])


def test_build_gives_the_patched_function_and_refuses_a_stock_one(release):
    build = importlib.import_module("sglang.router_live").build
    assert build(release.gate) is release.gate.moe_fused_gate
    with pytest.raises(RuntimeError, match="no moe_fused_gate that takes live="):
        build(release.stock)


@only("1.0.1")
@pytest.mark.parametrize("value", [None, "", "0", "off", "False", " OFF ", "1", "on"])
def test_enabled_follows_the_environment(release, monkeypatch, value):
    monkeypatch.delenv("DSV41_ROUTER_LIVE", raising=False)
    if value is not None:
        monkeypatch.setenv("DSV41_ROUTER_LIVE", value)
    path = inspect.getfile(importlib.import_module("sglang.router_live"))
    assert runpy.run_path(path)["ENABLED"] is (value in ("1", "on"))


def test_the_check_passes(release):
    begin, *_, verdict, done = trees.run_check("sglang.router_live_check")
    assert (begin["event"], begin["fingerprint"]) == ("begin", verdict["fingerprint"])
    assert (verdict["verdict"], done["passed"], done["path"]) == ("ok", True, "triton"), done


@only("1.0.1")
@pytest.mark.parametrize(
    ("method", "fault", "verdict"),
    [
        ("kernel_arguments", lambda self: {}, "wrong"),
        ("copying", lambda self, router: router, "wrong"),
        ("kernel_arguments", lambda self: 1 / 0, "error"),
    ],
)
def test_the_check_fails_where_live_is_ignored_or_raises(release, monkeypatch, method, fault, verdict):
    monkeypatch.setattr(release.gate.LiveRows, method, fault)
    *_, judged, done = trees.run_check("sglang.router_live_check")
    assert (judged["verdict"], done["passed"]) == (verdict, False)


@only("1.0.1")
def test_the_check_passes_where_sglang_cannot_build_its_own_radix_router(release):
    with mock.patch.object(release.gate.moe_route_radix, "route_radix", side_effect=RuntimeError("no nvcc")):
        *_, verdict, done = trees.run_check("sglang.router_live_check")
    assert done["passed"]
    assert "radix router doesn't run here" in verdict["reason"]


@only("1.0.1")
def test_the_check_launches_nothing_on_a_bi_v100_unless_allowed(release):
    with mock.patch("sglang.bi100_verdicts.card", return_value="Iluvatar BI-V100"):
        verdict, done = trees.run_check("sglang.router_live_check")
    assert (verdict["verdict"], done["passed"]) == ("not_tried", False)
    assert "bi100_probe_risky_kernels" in done["reason"]
