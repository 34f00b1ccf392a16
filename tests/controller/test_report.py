"""The report's JSON and its tables."""

import json

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import ErrorCode, Step
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import folder, report, stored, tables, wording
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.state import Error, HostRun, Phase, Remedy

from tests.support import reports


def error(code, message="It broke."):
    return {"error": Error(ErrorCode(code), message, refused=code == "refused")}


def build(check_mode=False, **hosts):
    return report.of_hosts("run", 0, [HostRun(name, **fields) for name, fields in hosts.items()], check_mode=check_mode)


def test_a_node_that_nothing_looked_at_has_the_public_fields():
    node = build(a={})["nodes"]["a"]
    assert (node["outcome"], node["generation"], node["patches"]) == ("not_reached", None, {})
    assert (node["prefill"]["path"], node["prefill"]["ranks"]) == ("unknown", [])


def test_check_mode_upgrades_nothing():
    assert (
        build(check_mode=True, a={"patched": True, "report": {"files": []}})["nodes"]["a"]["outcome"] == "not_reached"
    )


def test_a_node_left_out_of_service_comes_first_with_both_causes():
    stranded = {**error("failed", reports.LOG), "phase": Phase.CHANGING}
    stranded |= {"remedy": Remedy.ROLL_BACK, "remedy_error": Error(ErrorCode.WEDGED_CARD, "Card 2 is wedged.")}
    found = build(a=error("refused"), b=error("unreachable"), c=stranded)
    assert [each["node"] for each in found["attention"]] == ["c", "b", "a"]
    assert found["nodes"]["c"]["code"] == "wedged_card"
    assert tables.outcomes(found).splitlines()[:5] == [
        "c: The node is out of service. The server exited while starting. The end of its log:",
        "    INFO Loading model weights",
        "    RuntimeError: out of memory",
        "c: The rollback failed too: Card 2 is wedged.",
        "b, a: It broke.",
    ]
    assert tables.outcomes(found).count("out of memory") == 1


def test_a_report_of_schema_1_opens_whole_and_gets_its_codes(tmp_path):
    old = json.loads(reports.FORMAT_1.read_text())
    cut_short = {"outcome": "failed", "message": "The run ended in the middle of this node's upgrade."}
    old["nodes"]["node2"] |= cut_short
    (tmp_path / "old.json").write_text(json.dumps(old))
    opened = stored.read(tmp_path / "old.json")
    added = {"node1": {"code": None, "out_of_service": False}, "node2": {"code": "interrupted", "out_of_service": True}}
    nodes = {name: node | added[name] for name, node in old["nodes"].items()}
    assert opened == {**old, "schema": 2, "halted_code": None, "nodes": nodes}


def test_a_kept_report_is_written_as_it_is_and_rendered(tmp_path):
    kept = reports.kept()
    path = folder.write(kept, tmp_path)
    assert json.loads(path.read_text()) == json.loads((tmp_path / "latest.json").read_text()) == kept
    assert path.with_suffix(".html").read_text() == (tmp_path / "latest.html").read_text()
    assert "2 of 2 nodes upgraded" in path.with_suffix(".html").read_text()
    assert tables.outcomes(kept).splitlines()[-1].split()[:6] == [
        "node2",
        "upgraded",
        "fallback",
        "fused",
        "63.2",
        "ms",
    ]


def test_a_report_has_every_field_of_format_1():
    kept = reports.kept()
    fresh = report.of_hosts("run", 0, [reports.host("node1", kept["nodes"]["node1"])])
    assert fresh["schema"] == kept["schema"]
    assert fresh.keys() >= kept.keys()
    assert fresh["nodes"]["node1"].keys() >= kept["nodes"]["node1"].keys()


def test_text_that_is_not_unicode_survives(tmp_path):
    found = build(a=error("failed", "bad byte \udcff"))
    assert json.loads(folder.write(found, tmp_path).read_text()) == found


def test_the_plan_names_a_shared_install_path_once():
    path = reports.kept()["nodes"]["node1"]["installs"]["vllm"]["path"]
    lines = [line for line in tables.plan(reports.kept()).splitlines() if path in line]
    assert lines == [f"node1, node2: vllm 0.6.3+corex.3.2.3 is in {path}"]


@pytest.mark.parametrize("table", [tables.plan, tables.outcomes])
def test_each_note_is_shown_once(table):
    noted = {"report": {"plan": {"notes": ["Triton is not tried."]}, "notes": ["This isn't durable."]}}
    text = table(build(a=noted, b=noted))
    assert (text.count("Triton is not tried."), text.count("This isn't durable.")) == (1, 1)


def test_a_run_that_only_plans_shows_each_note_once():
    planned = build(check_mode=True, a={"report": {"plan": {"notes": ["Triton is not tried."]}}})
    assert (tables.plan(planned) + tables.outcomes(planned)).count("Triton is not tried.") == 1


def test_a_halt_that_is_a_nodes_message_is_not_told_again():
    assert tables.outcomes({**build(a=error("refused")), "halted": "It broke."}).count("It broke.") == 1


def test_the_verdicts_of_other_checks_stand_beside_the_prefill_path():
    kept = reports.kept()
    assert "CHECKS" not in tables.outcomes(kept)
    kept["nodes"]["node2"]["checks"].update(
        router_live={"passed": True, "path": "triton", "reason": ""},
        kv_indices={"passed": False, "path": "fallback", "reason": ""},
    )
    cells = tables.outcomes(kept).splitlines()[-1].split()
    assert cells[2:6] == ["fallback", "fused", "router_live=triton", "kv_indices=failed"]


def test_the_table_shows_decode_paths_and_timers():
    lines = [" ".join(line.split()) for line in tables.outcomes(reports.gated()).splitlines()]
    assert lines[-1].startswith("node2 upgraded fallback fused fallback blocks")
    assert lines[1] == "node2 prefill 3 calls 1.5 s"


def test_a_message_cannot_steer_the_terminal():
    assert not {"\x1b", "\x9b"} & set(tables.outcomes(build(a=error("failed", "\x1b[2J\x9b2J"))))


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0.00032, "0.32 ms"),
        (0.99999, "1 s"),
        (3.1524, "3.15 s"),
        (59.99, "1 min"),
        (98, "1 min 38 s"),
        (7260, "2 h 1 min"),
    ],
)
def test_durations(seconds, text):
    assert wording.duration(seconds) == text


def test_a_planned_node_is_never_called_not_reached():
    planned = reports.host("a", reports.kept()["nodes"]["node1"])
    found = report.of_hosts("run", 0, [planned], [["a"]], check_mode=True)
    assert found["nodes"]["a"]["outcome"] == "not_reached"
    assert "would change" in tables.outcomes(found)
    assert "reached" not in tables.outcomes(found) + tables.plan(found)


def test_the_terminal_names_what_was_not_proven_and_counts_what_is_usual():
    assert tables.outcomes(reports.with_gaps()).splitlines()[:4] == [
        "Not proven: 2 checks that the gate usually judges.",
        "  baseline, survey on node1: Nothing gave answers to compare with.",
        "Not judged, as is usual in such a run: 1 check. The HTML report names them.",
        "",
    ]


def test_a_reason_that_differs_on_every_node_does_not_fill_the_terminal():
    fleet = reports.large(30)
    for name, node in fleet["nodes"].items():
        node["gate"] = [{"name": "token_time", "outcome": "not_judged", "reason": f"{name} waited for a CPU."}]
    text = tables.outcomes(fleet)
    assert (text.count("waited for a CPU"), "The HTML report has 22 more reasons." in text) == (8, True)


def test_a_rolled_back_nodes_time_is_labelled():
    rows = [line for line in tables.outcomes(reports.large(100, failures=True)).splitlines() if "restored" in line]
    assert [row.split()[:2] for row in rows] == [["gpu-063", "rolled_back"]]


def test_every_step_has_words_for_its_line_of_progress():
    assert [step for step in Step if tables.doing(step, "audit") == step.value] == []
