"""bi100_expect_path holds for every rank of a server."""

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import fill
from ansible_collections.bi100.fleet.plugins.module_utils._gate import evidence, judging
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import Baseline, GateSettings, Observed
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs

DEFAULTS = {name[len(specs.PREFIX) :]: value for name, value in specs.DEFAULTS.items()}


@pytest.mark.parametrize("when", [judging.When.UPGRADE, judging.When.SERVING])
@pytest.mark.parametrize(
    ("expected", "paths", "outcome"),
    [
        ("triton", ["triton", "triton"], "passed"),
        ("triton", ["triton", "fallback"], "failed"),
        ("triton", ["fallback", "triton", "triton", "triton"], "failed"),
        ("fallback", ["fallback", "triton"], "failed"),
        ("any", ["triton", "fallback"], "passed"),
    ],
)
def test_ranks_on_different_paths_satisfy_neither(when, expected, paths, outcome):
    ranks = [evidence.Evidence(rank, path, "kernel", "ok") for rank, path in enumerate(paths)]
    observed = Observed(prefill=evidence.summary(ranks), dispatches=True)
    findings = judging.judge(when, observed, Baseline(), fill(GateSettings, {**DEFAULTS, "expect_path": expected}))
    (finding,) = (each for each in findings if each.name == "expected_path")
    assert (finding.dump()["outcome"], finding.blocks) == (outcome, outcome == "failed")
