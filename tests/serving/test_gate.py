"""The gate on one real server. The bad releases are all installed at once, and a file switches one on.

Each fixture that changes the server asks for the one before it, and the tests read what they recorded.
"""

import copy
import json
import os
import shutil
import textwrap
from pathlib import Path

import pytest
import yaml

from lab import models
from lab.fleet import SHAPES, Lab
from tests.support.fleet import QUICK, audit, configure, set_fault
from tests.support.playbook import ROOT, play
from tests.support.survey_coverage import uncovered

RELEASES = ROOT / "tests/support/releases"
CAUGHT_BY = {
    "all_wrong": "baseline",
    "late_tokens": "decode",
    "far_context": "decode",
    "chat_fails": "chat",
    "streams_fail": "streaming",
    "batch_mixed": "together",
    "seed_ignored": "sampling",
    "stop_ignored": "stop_string",
    "system_dropped": "chat",
    "usage_wrong": "usage",
    "stream_drops_text": "streaming",
    "long_decode_wrong": "long_decode",
    "two_at_once": "survival",
    "eos_ignored": "survey",
    "guided_ignored": "survey",
}
TOGETHER = [
    ("seed_ignored", "stop_ignored", "system_dropped", "stream_drops_text", "batch_mixed", "long_decode_wrong"),
    ("chat_fails", "usage_wrong", "streams_fail"),
    ("late_tokens", "eos_ignored", "guided_ignored"),
    ("far_context",),
]


def switched(folder):
    for name in CAUGHT_BY:
        patch = yaml.safe_load((RELEASES / name / "patch.yml").read_text())
        for edit in patch["edits"]:
            how = "prepend" if "prepend" in edit else "after"
            edit[how] = f"if {name!r} in open('fault').read().split():\n{textwrap.indent(edit[how], '    ')}"
        (folder / name).mkdir(parents=True)
        (folder / name / "patch.yml").write_text(yaml.safe_dump(patch))
    return str(folder)


def findings(node, key="gate"):
    return {each["name"]: each for each in node[key]}


def failed(node):
    return {each["name"] for each in node["gate"] if each["outcome"] == "failed"}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    model = shutil.copytree(models.tiny(SHAPES["cpu"]), folder / "model")
    (folder / "tasks.yml").write_text("- ansible.builtin.command: touch {{ bi100_service_dir }}/checked\n")
    prompts = [{"request": {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}, "matches": "^.{2,4}$"}]
    with Lab(folder / "lab").up(nodes=1, start=False, model=str(model)) as lab:
        set_fault(lab["node1"], "")
        configure(lab, **QUICK, bi100_patch_dirs=[switched(folder / "patches")])
        run = play("site", lab.inventory, bi100_gate_prompts=prompts, bi100_gate_tasks=folder / "tasks.yml").passed()
        yield lab, run.nodes["node1"], model


def gate(lab, faults, **variables):
    """The gate alone, against the last good record. Returns the module's result."""
    result = lab.folder / "result.json"
    tasks = [
        {"bi100.fleet.smoke": {"gate": True}, "register": "smoked", "ignore_errors": True},
        {"ansible.builtin.copy": {"content": "{{ smoked | to_json }}", "dest": str(result)}},
    ]
    playbook = lab.folder / "gate.yml"
    playbook.write_text(json.dumps([{"hosts": "inference", "gather_facts": False, "tasks": tasks}]))
    set_fault(lab["node1"], " ".join(faults))
    try:
        play(playbook, lab.inventory, **variables).passed()
    finally:
        set_fault(lab["node1"], "")
    return json.loads(result.read_text())


def test_a_first_rollout_says_what_it_could_not_judge(deployed):
    lab, node, _ = deployed
    unjudged = {each["name"] for each in node["gate"] if each["outcome"] != "passed"}
    published = {"model_names", "context_length", "routes", "metrics", "kv_capacity"}
    times = {"first_token", "token_time", "cache_saving", "throughput"}
    assert unjudged - {"verdicts"} == {"api_key", "survey", "baseline", "canary", "same_answers", *published, *times}
    assert "No comparison was made" in findings(node)["baseline"]["reason"]
    assert findings(node)["gate_tasks"]["outcome"] == findings(node)["site_prompts"]["outcome"] == "passed"
    assert (lab["node1"].folder / "home/checked").exists()


@pytest.fixture(scope="module")
def published(deployed):
    return json.loads(deployed[0]["node1"].request("/openapi.json")[1])


def test_the_survey_accounts_for_every_route_and_field_of_the_server(published):
    assert uncovered(published) == []
    chat = published["components"]["schemas"]["ChatCompletionRequest"]
    grown = {"paths": {**published["paths"], "/v1/new": {}}, "components": copy.deepcopy(published["components"])}
    grown["components"]["schemas"]["ChatCompletionRequest"]["properties"] = {**chat["properties"], "novelty": {}}
    assert uncovered(grown) == ["/v1/chat/completions:novelty", "/v1/new"]


@pytest.fixture(scope="module")
def gated(deployed, published):
    return {faults: gate(deployed[0], faults) for faults in TOGETHER}


@pytest.fixture(scope="module")
def answering_otherwise(deployed, gated):
    lab = deployed[0]
    set_fault(lab["node1"], "all_wrong")  # so in the last good release as well
    run = play("site", lab.inventory, bi100_service_env={"RELEASE": "2"})
    set_fault(lab["node1"], "")
    return run


@pytest.fixture(scope="module")
def new_weights(deployed, answering_otherwise):
    """The plan once the weights have been touched, and the plan and the audit once they have changed."""
    lab, _, model = deployed
    weights = Path(model, "model.safetensors")
    os.utime(weights)
    touched = play("plan", lab.inventory)
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    return touched, play("plan", lab.inventory), audit(lab)[0]


@pytest.fixture(scope="module")
def dying(deployed, new_weights):
    return gate(deployed[0], ["two_at_once"])


@pytest.mark.parametrize("faults", TOGETHER, ids="+".join)
def test_each_fault_fails_its_own_check(gated, faults):
    assert gated[faults]["failed"]
    assert failed(gated[faults]) >= {CAUGHT_BY[name] for name in faults}


def test_the_survey_names_what_a_release_has_lost(gated):
    reason = findings(gated[TOGETHER[2]])["survey"]["reason"]
    assert {"end_of_text", "guided_choice", "named_tool"} <= set(reason.rpartition("=")[2].rstrip(".").split(","))


def test_new_answers_need_consent_and_a_rollback_that_answers_otherwise_is_no_rollback(answering_otherwise):
    node = answering_otherwise.failed().nodes["node1"]
    assert (node["outcome"], "baseline" in failed(node)) == ("failed", True)
    assert "bi100_accept_answers" in findings(node)["baseline"]["reason"]
    assert "doesn't answer as it did" in findings(node, "rollback_gate")["as_before"]["reason"]


def test_new_weights_at_the_same_path_show_in_the_plan_and_the_audit(new_weights):
    touched, changed, audited = new_weights
    assert "model's files" not in touched.passed().output
    assert "its model's files change" in changed.passed().output
    assert "model_changed" in audited["node1"]


def test_a_server_that_dies_is_reported_with_its_traceback(dying):
    assert failed(dying) == {"survival"}
    assert "AssertionError: batched decode is broken" in dying["msg"]
