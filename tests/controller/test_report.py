"""The report's JSON and its tables."""

import json

import pytest
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import report, tables, wording

from tests.support import reports

PENDING = {"plan": {"pending": True, "reasons": ["2 files change"]}}


def error(kind, message="It broke."):
    return {"error": {"kind": kind, "message": message}}


def build(check_mode=False, **records):
    return report.build("run", 0, records, check_mode=check_mode)


@pytest.mark.parametrize(
    ("record", "outcome"),
    [
        ({}, "not_reached"),
        ({"changed": False}, "unchanged"),
        ({"changed": True}, "upgraded"),
        (PENDING, "not_reached"),
        ({**PENDING, "begun": True}, "failed"),
        ({**PENDING, "begun": True, "done": "inventory"}, "upgraded"),
        ({**PENDING, "begun": True, "done": "rollback"}, "rolled_back"),
        (error("refusal"), "refused"),
        ({**error("refusal"), "begun": True}, "failed"),
        ({**error("failure"), "begun": True, "done": "last_good"}, "rolled_back"),
        (error("unreachable"), "unreachable"),
    ],
)
def test_each_record_has_its_outcome_and_the_public_fields(record, outcome):
    node = build(a=record)["nodes"]["a"]
    assert (node["outcome"], node["generation"], node["patches"]) == (outcome, None, {})
    assert (node["prefill"]["path"], node["prefill"]["ranks"]) == ("unknown", [])


def test_check_mode_upgrades_nothing():
    assert build(check_mode=True, a={"changed": True})["nodes"]["a"]["outcome"] == "not_reached"


def test_a_node_left_out_of_service_comes_first_with_both_causes():
    stranded = {**error("failure", reports.LOG), "rollback_error": "Card 2 is wedged.", "begun": True, "drained": True}
    found = build(a=error("refusal"), b=error("unreachable"), c=stranded)
    assert [each["node"] for each in found["attention"]] == ["c", "b", "a"]
    first = tables.outcomes(found).splitlines()[0]
    assert first.startswith("c: The node is out of service.")
    assert first.endswith("out of memory The rollback failed too: Card 2 is wedged.")


def test_a_kept_report_of_format_1_is_written_as_it_is_and_rendered(tmp_path):
    kept = reports.kept()
    path = report.write(kept, tmp_path)
    assert json.loads(path.read_text()) == json.loads((tmp_path / "latest.json").read_text()) == kept
    assert path.with_suffix(".html").read_text() == (tmp_path / "latest.html").read_text()
    assert "2 of 2 nodes upgraded" in path.with_suffix(".html").read_text()
    assert tables.outcomes(kept).splitlines()[2].split()[:6] == ["node2", "upgraded", "fallback", "fused", "63.2", "ms"]


def test_a_report_has_every_field_of_format_1():
    kept = reports.kept()
    fresh = build(node1=kept["nodes"]["node1"])
    assert fresh["schema"] == kept["schema"]
    assert fresh.keys() >= kept.keys()
    assert fresh["nodes"]["node1"].keys() >= kept["nodes"]["node1"].keys()


def test_text_that_is_not_unicode_survives(tmp_path):
    found = build(a=error("failure", "bad byte \udcff"))
    assert json.loads(report.write(found, tmp_path).read_text()) == found


def test_the_plan_names_a_shared_install_path_once():
    path = reports.kept()["nodes"]["node1"]["installs"]["vllm"]["path"]
    assert [line for line in tables.plan(reports.kept()).splitlines() if path in line] == [f"node1, node2: {path}"]


@pytest.mark.parametrize("table", [tables.plan, tables.outcomes])
def test_each_note_is_shown_once(table):
    noted = {"plan": {"notes": ["Triton is not tried."]}, "notes": ["This isn't durable."]}
    text = table(build(a=noted, b=noted))
    assert (text.count("Triton is not tried."), text.count("This isn't durable.")) == (1, 1)


def test_the_verdicts_of_other_checks_stand_beside_the_prefill_path():
    kept = reports.kept()
    assert "CHECKS" not in tables.outcomes(kept)
    kept["nodes"]["node2"]["checks"].update(
        router_live={"passed": True, "path": "triton", "reason": ""},
        kv_indices={"passed": False, "path": "fallback", "reason": ""},
    )
    cells = tables.outcomes(kept).splitlines()[2].split()
    assert cells[2:6] == ["fallback", "fused", "router_live=triton", "kv_indices=failed"]


def test_a_message_cannot_steer_the_terminal():
    assert not {"\x1b", "\x9b"} & set(tables.outcomes(build(a=error("failure", "\x1b[2J\x9b2J"))))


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
