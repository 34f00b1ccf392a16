"""How an audit compares nodes, and what it writes."""

import re
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import ErrorCode
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import audit, folder, metrics, report
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.state import Error, HostRun
from prometheus_client.parser import text_string_to_metric_families

DRIFT = {"kind": "drift", "message": "Edited."}


def node(patches=("one", "two"), version="0.6.3", generation="g", path="triton", findings=(), **traits):
    return {
        "generation": generation,
        "patches": {name: {"state": "applied", "reason": ""} for name in patches},
        "installs": {"vllm": {"path": "/vllm", "version": version, "was": version}},
        "prefill": {"path": path or "unknown", "kernel": "", "reason": "", "ranks": []}
        | (
            {"ranks": [{"rank": 0, "path": path, "kernel": "", "reason": "", "calls": {}, "cached_calls": {}}]}
            if path
            else {}
        ),
        "findings": list(findings),
        "traits": {"group": "inference", "settings": "s", "kernels": "k", **traits},
    }


def judge(**records):
    hosts = [HostRun(name, report=each, error=each.pop("error", None)) for name, each in records.items()]
    return audit.judge(report.of_hosts("run", 0, hosts))


def messages(found):
    return {each["node"]: each["message"] for each in found["attention"]}


@pytest.mark.parametrize(
    ("odd", "how"),
    [
        (node(patches=("one", "three"), generation="h"), "patches: has three and lacks two"),
        (node(version="0.6.4", generation="h"), "version: has vllm 0.6.4 and lacks vllm 0.6.3"),
        (node(generation="h"), "generation: has h and lacks g"),
        (node(path="fallback"), "prefill path: has fallback and lacks triton"),
    ],
)
def test_the_odd_node_is_named_with_its_first_difference(odd, how):
    assert messages(judge(a=node(), b=odd, c=node())) == {"b": f"Differs from a, c in its {how}."}


@pytest.mark.parametrize(
    "other",
    [
        node(patches=(), generation="0", group="canaries"),
        node(generation="h", path="fallback", settings="another policy"),
        node(path="fallback", kernels="another card"),
        node(path=None),
    ],
)
def test_a_difference_with_a_known_cause_is_no_finding(other):
    assert judge(a=node(), b=other, c=node())["ok"]


def test_without_a_majority_both_sides_are_named():
    assert messages(judge(a=node(), b=node(generation="h"))).keys() == {"a", "b"}


def test_damaged_nodes_do_not_outvote_a_sound_one():
    lost = node(patches=(), findings=[DRIFT])
    assert messages(judge(a=lost, b=lost, c=node())).keys() == {"a", "b"}


def test_a_node_that_was_not_read_is_a_finding():
    found = judge(a=node(findings=[DRIFT]), b={"error": Error(ErrorCode.UNREACHABLE, "No route.")}, c={})
    assert [found["nodes"][name]["findings"][0]["kind"] for name in messages(found)] == [
        "unreachable",
        "error",
        "drift",
    ]


def test_audits_replace_each_other_and_nothing_else(tmp_path):
    folder.write(report.of_hosts("rollout", 0, [HostRun("a")]), tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    for run in ("first", "second"):
        folder.write({**judge(a=node()), "run": run}, tmp_path)
    after = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert b"second" in after.pop("audit.json")
    assert b"1 node in order" in after.pop("audit.html")
    assert after == before


def test_prometheus_reads_the_metrics_whatever_a_node_is_called(tmp_path):
    name, path = 'a"} 1\nb\\n', tmp_path / "textfiles/bi100.prom"
    found = judge(**{name: node(findings=[DRIFT]), "sound": node()})
    metrics.write(found, path)
    samples = {family.name: family.samples for family in text_string_to_metric_families(path.read_text())}
    assert [each.labels for each in samples["bi100_audit_finding"] if each.value] == [{"node": name, "kind": "drift"}]
    assert [each.labels["path"] for each in samples["bi100_prefill_path"] if each.value] == ["triton", "triton"]
    assert samples["bi100_audit_ok"][0].value == 0
    assert samples["bi100_audit_timestamp_seconds"][0].value == found["finished"]
    assert [*path.parent.iterdir()] == [path]


def test_every_kind_of_finding_that_a_node_gives_is_known():
    source = (Path(audit.__file__).parents[2] / "module_utils/_steps/audit.py").read_text()
    given = set(re.findall(r'yield\s+\(?\s*"(\w+)",', source))
    assert "model_changed" in given
    assert given <= set(audit.KINDS)
