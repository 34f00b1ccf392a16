"""What a report says in words: its headline, its reasons, and the commands for what comes next."""

import shlex
import subprocess

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import ErrorCode, Goal
from ansible_collections.bi100.fleet.plugins.plugin_utils._actions import origin
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import (
    advice,
    audit,
    kernels,
    report,
    tables,
    wording,
)
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.state import Error, HostRun, NodePlan, Phase, Remedy

from tests.support import reports

SEEN = {"report": {"files": []}}
PENDING = {"survey": NodePlan(pending=True), **SEEN}
DONE = {**PENDING, "phase": Phase.DONE, "reached": Goal.INVENTORY}
DRAINED = {**PENDING, "phase": Phase.DRAINED}
ASIDE = {"left_out": True, "report": {"maintenance": {"reason": "new fans", "user": "deploy", "time": 0}}}
SITE = "ansible-playbook bi100.fleet.site -i fleet"


MISLEADING = "It broke. Its log has bi100_force, bi100_unlock=true, bi100_plan and that a card is wedged."


def failing(code="failed", **fields):
    return {**PENDING, "error": Error(ErrorCode(code), MISLEADING, refused=code == "refused"), **fields}


def undone(code="failed"):
    return failing(code, phase=Phase.DONE, reached=Goal.LAST_GOOD, remedy=Remedy.ROLL_BACK)


def build(*hosts, halted="", code="failed", check_mode=False, job="rollout", **command):
    runs = [HostRun(name, **fields) for name, fields in zip("abc", hosts, strict=False)]
    waves = [[host.name] for host in runs if host.survey.pending]
    known = {**reports.ORIGIN, "command": {**reports.ORIGIN["command"], **command}}
    nodes = {host.name: report.of_host(host, check_mode) for host in runs}
    halt = Error(ErrorCode(code), halted) if halted else None
    return report.build("run", 0, nodes, waves, halt, check_mode, job=job, origin=known)


def commands(found):
    return [command.text for step in advice.steps(found) for command in step.commands]


@pytest.mark.parametrize(
    ("found", "headline"),
    [
        (build(DONE, SEEN), "1 of 2 nodes upgraded"),
        (build(SEEN, ASIDE), "2 nodes unchanged"),
        (build(DONE, {**SEEN, "left_out": True}), "1 of 2 nodes upgraded, and 1 is out of service"),
        (build(undone(), PENDING, halted="a failed."), "The rollout halted: no node is out of service"),
        (
            build(failing(phase=Phase.CHANGING), PENDING, halted="a failed.", job="restart"),
            "The restart halted: 1 of 2 nodes is out of service",
        ),
        (build(failing("unreachable"), halted="a failed."), "The rollout halted: 1 of 1 node can't be reached"),
        (
            build(failing("unreachable"), failing(phase=Phase.CHANGING), halted="a failed."),
            "The rollout halted: 1 of 2 nodes is out of service, and 1 can't be reached",
        ),
        (
            build(DONE, failing("unreachable"), {**SEEN, "left_out": True}),
            "The run ended: 1 of 3 nodes needs attention, 1 is out of service, and 1 can't be reached",
        ),
        (
            build(failing("unreachable"), halted="The plan failed.", check_mode=True),
            "Plan: the rollout would halt, and 1 can't be reached",
        ),
        (build(DONE, failing("refused")), "The run ended: 1 of 2 nodes needs attention"),
        (build(PENDING, SEEN, check_mode=True), "Plan: 1 of 2 nodes would change"),
        (build(failing("refused"), halted="The plan failed.", check_mode=True), "Plan: the rollout would halt"),
        (report.in_progress(build(DONE, DRAINED, SEEN)), "The rollout is in progress: 1 of 2 nodes done"),
        (report.interrupted(build(DONE, PENDING)), "The rollout was interrupted: no node is out of service"),
        (report.interrupted(build(DRAINED, DRAINED)), "The rollout was interrupted: 2 of 2 nodes are out of service"),
    ],
)
def test_the_headline_says_how_the_run_ended_and_what_is_out_of_service(found, headline):
    assert wording.headline(found) == headline


def test_a_node_that_is_yet_to_change_is_not_reached_only_once_the_run_is_over():
    runs = build(PENDING, check_mode=True), report.in_progress(build(PENDING)), build(PENDING, halted="No.")
    assert [wording.outcome(each, each["nodes"]["a"]) for each in runs] == ["would change", "waiting", "not reached"]
    assert {each["nodes"]["a"]["outcome"] for each in runs} == {"not_reached"}


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (build(DONE, SEEN), []),
        (report.in_progress(build(DONE, failing(phase=Phase.CHANGING), halted="b failed.")), []),
        (build(undone()), ["ansible-playbook bi100.fleet.bundle -i fleet --limit a", SITE]),
        (build(undone("other_answers")), [f"{SITE} -e bi100_accept_answers=true"]),
        (build(failing("unreachable"), failing("unreachable")), ["ansible a,b -i fleet -m ansible.builtin.ping", SITE]),
        (build(failing("refused"), halted="The plan failed."), [SITE, f"{SITE} -e bi100_skip_refused=true"]),
        (build(PENDING, halted="Another run is there.", code="locked"), [f"{SITE} -e bi100_unlock=true"]),
        (
            build(PENDING, halted="Since then, a changed.", code="plan_outdated"),
            ["ansible-playbook bi100.fleet.site --check -i fleet"],
        ),
        (
            report.interrupted(build(DONE, DRAINED, limit="rack1:!c")),
            [f"{SITE} --limit 'rack1:!c'", "ansible-playbook bi100.fleet.rollback -i fleet --limit 'rack1:!c'"],
        ),
        (
            report.interrupted(build(DRAINED, job="rollback", playbooks=["back.yml"], job_options=["-e", "to=0"])),
            ["ansible-playbook back.yml -e to=0 -i fleet"],
        ),
        (
            {**build(PENDING, check_mode=True, playbooks=["bi100.fleet.plan"]), "file": "reports/run.json"},
            [f"{SITE} -e bi100_plan=reports/run.json"],
        ),
        (build(ASIDE), ["ansible-playbook bi100.fleet.maintenance -i fleet --limit a -e bi100_maintenance=false"]),
        (build(undone(), job="kubernetes", playbooks=["pods.yml"]), ["ansible-playbook pods.yml -i fleet"]),
    ],
)
def test_each_trouble_has_its_commands(found, expected):
    assert commands(found) == expected


def test_each_kind_of_finding_has_a_step_of_its_own():
    findings = [{"kind": kind, "message": kind} for kind in audit.KINDS]
    steps = advice.steps(audit.judge(build({"report": {"findings": findings}})))
    assert len({step.topic for step in steps} - {"failed"}) == len(audit.KINDS)
    assert all(step.commands and step.nodes == ("a",) for step in steps)
    assert all(command.label for step in steps for command in step.commands if len(step.commands) > 1)


def test_the_terminal_says_which_command_overwrites_hand_edits():
    lines = tables.audit(audit.judge(build({"report": {"findings": [{"kind": "drift", "message": "x"}]}}))).splitlines()
    assert lines[-2:] == ["  # Or overwrite them, and restart the server", f"  {SITE} --limit a -e bi100_force=true"]


@pytest.mark.parametrize(
    ("reason", "sentence"),
    [
        ("triton_paged: wrong (error 2 against float64)", "Triton gave wrong results on this card"),
        ("faster: 3 ms against 90 ms for triton_paged; triton_release: wrong (NaN)", "Triton was slower on this card"),
        ("faster: 3 ms against 9 ms for safe; triton_paged: hung (no result)", "Triton hung this card"),
        (reports.BARRED, "Triton failed while serving"),
        (
            "triton_paged: not_tried (set bi100_probe_risky_kernels to try it on this card); fused: wrong (NaN)",
            "Triton wasn't tried, since it may hang this card",
        ),
        (
            "triton_paged: not_tried (bi100_prefill_policy is fallback)",
            "Triton is switched off by bi100_prefill_policy",
        ),
        ("triton_paged: unavailable (No module named 'triton')", "Triton can't run here"),
    ],
)
def test_why_the_fallback_serves(reason, sentence):
    assert kernels.why({"path": "fallback", "reason": reason}) == f"{sentence}, so the fallback serves."


def test_another_kernels_fault_is_not_blamed_on_triton():
    assert kernels.why({"path": "fallback", "reason": "fused: wrong (it calls triton)"}) == "The fallback serves."


def test_the_figures_keep_every_clause():
    reason = "faster: 3 ms against 9 ms for safe; safe serves many shapes; site: not_tried (it reaches Triton; no)"
    assert kernels.figures({"reason": reason, "kernel": "half"}) == (
        "half is faster: 3 ms against 9 ms for safe.",
        "safe serves batches of prompts.",
        "site wasn't tried: it reaches Triton; no.",
    )


def test_a_command_keeps_what_reaches_the_fleet_and_nothing_secret_or_meant_for_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inline = (
        f"@{tmp_path}/vars.yml",
        "bi100_waves=1,50% bi100_unlock=true bi100_api_key=hush1 ansible_password=hush2 bi100_rollback_to=0",
        '{"bi100_service_env": {"HF_TOKEN": "hush3"}, "bi100_service_dir": "/my dir", "bi100_soak": 5}',
        '{"bi100_service_command": ["vllm", "--api-key", "hush4"], "bi100_engine_wheel": "https://u:hush5@host/w"}',
        "{bi100_api_key: !vault hush6}",
    )
    given = {"inventory": (f"{tmp_path}/fleet", "/etc/more"), "become": True, "ask_vault_pass": False}
    found = origin.command({**given, "extra_vars": inline, "subset": "a", "ssh_common_args": "-o hush7"})
    assert found["options"] == shlex.split(
        """-i fleet -i /etc/more --become -e @vars.yml -e bi100_waves=1,50% -e '{"bi100_service_dir": "/my dir"}'
        -e '{"bi100_soak": 5}' -e @YOUR_SECRET_VARIABLES.yml"""
    )
    assert (found["job_options"], found["limit"], len(found["dropped"])) == (["-e", "bi100_rollback_to=0"], "a", 7)
    assert "hush" not in str(found)


def test_the_inventorys_commit_is_dirty_by_its_own_files_and_not_by_reports(tmp_path):
    (hosts := tmp_path / "hosts.yml").write_text("all:")
    assert origin.inventory([str(hosts), "a,b"]) == {"sources": [str(hosts), "a,b"], "commit": "", "dirty": False}
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm t && git rev-parse HEAD"
    commit = subprocess.check_output(["sh", "-c", git], cwd=tmp_path, text=True).strip()
    for name, dirty in (("reports", False), ("group_vars", True)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "new").touch()
        assert origin.inventory([str(hosts)]) == {"sources": [str(hosts)], "commit": commit, "dirty": dirty}
