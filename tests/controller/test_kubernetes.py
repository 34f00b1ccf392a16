"""What is decided about a Deployment's spec. `test_kubernetes_runs.py` has whole runs."""

import copy
import json
import subprocess
from dataclasses import replace

import pytest
import yaml
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.names import PROGRAM, RUNTIME
from ansible_collections.bi100.fleet.plugins.plugin_utils._kubernetes import found as site
from ansible_collections.bi100.fleet.plugins.plugin_utils._kubernetes import (
    journal,
    overlay,
    plan,
    spec,
    strategy,
    view,
)
from ansible_collections.bi100.fleet.plugins.plugin_utils._kubernetes.journal import Journal, Stage
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.holder import LockOwner

from lab import kubernetes
from tests.support import playbook
from tests.support.cluster_model import SETTINGS, deployment

KUBECTL = kubernetes.BIN / "kubectl"
SERVE = [PROGRAM, "serve", "--"]
IDLE = [PROGRAM, "idle", "--settle", "10"]


def hook(**kind):
    return {"lifecycle": {"preStop": kind}}


CHANGES = [
    ({"command": ["vllm", "serve"], "args": ["m"]}, {"command": [*SERVE, "vllm", "serve"], "args": ["m"]}),
    ({"command": None, "args": ["/bin/sh", "go"]}, {"command": None, "args": [*SERVE, "/bin/sh", "go"]}),
    ({"command": None, "args": ["--model"]}, {"command": [PROGRAM, "serve", "--entrypoint", "--"]}),
    ({"command": ["bi100", "serve", "--", "x"]}, {"command": ["bi100", "serve", "--", "x"]}),
    ({}, {**hook(exec={"command": IDLE}), "image": "baked:1", "resources": {"limits": {"iluvatar.com/gpu": "4"}}}),
    (hook(exec={"command": ["bye", "--"]}), hook(exec={"command": [*IDLE, "--", "bye", "--"]})),
    (hook(sleep={"seconds": 5}), hook(exec={"command": [*IDLE, "--", "sleep", "5"]})),
    (
        {"securityContext": {"readOnlyRootFilesystem": True}},
        {"volumeMounts": [{"name": spec.VOLUME, "mountPath": RUNTIME}]},
    ),
]


@pytest.mark.parametrize(("found", "expected"), CHANGES)
def test_the_change_keeps_what_is_the_sites_and_is_made_once(found, expected):
    old = deployment(**found)["spec"]
    before, new = copy.deepcopy(old), spec.wanted(old, SETTINGS)
    proxy, server = spec.containers(new)
    assert {key: server.get(key) for key in expected} == expected
    assert (old, proxy, new["strategy"]) == (before, spec.containers(old)[0], old["strategy"])
    assert spec.wanted(new, SETTINGS) == new


@pytest.mark.parametrize("folder", [None, "/verdicts"])
@pytest.mark.parametrize("found", [found for found, _ in CHANGES])
def test_every_field_of_the_change_can_be_taken_out_again(found, folder):
    document = deployment(**found)
    old = document["spec"]
    new = spec.wanted(old, replace(SETTINGS, kubernetes_runtime_dir=folder))
    record = site.read(view.View(document), old, "vllm").after(old, new, "vllm")
    assert record.restored(new, "vllm") == record.restored(old, "vllm") == old
    assert "s3cr3t" not in json.dumps(site.annotation(document, "vllm", record))


@pytest.mark.parametrize("theirs", [0, 20_000])
def test_the_deadlines_fit_a_slow_load_and_a_long_stream(theirs):
    old = deployment(startupProbe={"tcpSocket": {}, "periodSeconds": 1, "failureThreshold": theirs})["spec"]
    new = spec.wanted(old, SETTINGS)
    probe, grace = spec.server(new, None)["startupProbe"], new["template"]["spec"]["terminationGracePeriodSeconds"]
    start = probe["periodSeconds"] * probe["failureThreshold"]
    assert start >= max(15 * 60 + SETTINGS.kubernetes_proof_timeout, theirs) and grace > SETTINGS.drain_timeout
    assert new["progressDeadlineSeconds"] > start + grace


@pytest.mark.parametrize(
    ("surge", "unavailable", "replicas", "loses"),
    [(0, 1, 2, 1), (1, 0, 2, 0), ("25%", "25%", 3, 0), ("25%", "25%", 4, 1), (0, "10%", 2, 1), ("100%", 0, 40, 0)],
)
def test_the_hold_starts_one_pod_and_loses_none_that_the_site_wouldnt(surge, unavailable, replicas, loses):
    held = strategy.held(deployment(surge, unavailable, replicas)["spec"])
    assert held["strategy"]["rollingUpdate"] == {"maxSurge": 1 - loses, "maxUnavailable": loses}
    assert held["progressDeadlineSeconds"] > held["minReadySeconds"] == strategy.HOLD


def test_the_plan_masks_the_key_and_says_what_it_cant_spare():
    old = deployment(replicas=1)["spec"]
    found = spec.differences(old, spec.wanted(old, SETTINGS), "vllm")
    assert found[0] == {"name": "image", "old": "base:1", "new": "baked:1"}
    assert found[1]["name"] == "command" and "s3cr3t" not in json.dumps(found)
    hookless, alone = spec.cautions(old, "vllm", pods_are_known=True)
    assert "can cut" in hookless and "one pod" in alone
    rolled = spec.wanted(deployment()["spec"], SETTINGS)
    assert [list(spec.cautions(rolled, "vllm", known)) for known in (True, False)] == [[], [hookless]]


@pytest.mark.parametrize(
    ("found", "settings", "message"),
    [
        (hook(httpGet={"path": "/bye"}), {}, "preStop hook of the kind httpGet"),
        ({"name": "a", "command": ["go"]}, {}, "several containers.*proxy, a"),
        ({"volumeMounts": [{"name": "v", "mountPath": RUNTIME}]}, {"kubernetes_runtime_dir": "/d"}, "already mounted"),
        ({}, {"kubernetes_image": "--help"}, "not a valid image name"),
        ({}, {"kubernetes_runtime_dir": "d"}, "not an absolute path"),
        ({}, {"kubernetes_patch_file": "p.yml"}, "set both"),
        ({}, {"kubernetes_uninstall": True, "kubernetes_manifest": "m", "kubernetes_patch_file": "p"}, "kustomization"),
    ],
)
def test_what_cant_be_changed_is_refused(found, settings, message):
    settings = replace(SETTINGS, **settings)
    with pytest.raises(Refusal, match=message):
        settings.check()
        spec.wanted(deployment(**found)["spec"], settings)


def annotated(text):
    return {"metadata": {"annotations": {journal.ANNOTATION: text}}}


def test_a_journal_is_read_as_it_was_written_unless_its_answers_are_too_large():
    written = Journal(
        Stage.FIRST, LockOwner("r", "u", "c", 1), "vllm", plan.changes(deployment()["spec"]), peers={"p": 1}
    )
    assert journal.read(annotated(written.text())) == written
    assert journal.read(annotated(replace(written, peers={"p": "x" * 200_000}).text())) == replace(written, peers={})
    assert journal.read(annotated(replace(written, stage=Stage.DONE).text())) == journal.read(deployment()) == Journal()


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 2}', "Upgrade the collection"), *((each, "damaged") for each in ("", "[]", '{"format": 1}'))],
)
def test_a_journal_that_cant_be_read_is_refused(text, message):
    with pytest.raises(Refusal, match=message):
        journal.read(annotated(text))


def item(name, owner, revision="0", **more):
    owners = [{"uid": owner, "controller": True}]
    notes = {"deployment.kubernetes.io/revision": revision}
    metadata = {"name": name, "uid": name, "ownerReferences": owners, "annotations": notes}
    return {"metadata": metadata, "spec": {"template": {}}, **more}


ENDED = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}


@pytest.mark.parametrize(
    ("name", "status", "trouble"),
    [
        ("vllm", {"state": {"running": {}}}, ""),
        ("vllm", {"state": {"waiting": {"reason": "ErrImagePull"}}}, ""),
        ("vllm", {"state": {"waiting": {"reason": "ImagePullBackOff"}}}, "can't start (ImagePullBackOff)"),
        ("vllm", {"state": {"running": {}}, "lastState": ENDED}, "ended with status 137 (OOMKilled)"),
        ("vllm", {"state": {"running": {}}, "restartCount": 1}, "has restarted"),
        ("proxy", {"state": {"running": {}}, "lastState": ENDED, "restartCount": 1}, ""),
        ("proxy", {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": ENDED}, "ended with status 137"),
    ],
)
def test_a_pod_is_in_trouble_when_waiting_wont_help(name, status, trouble):
    found = view.pod_of(item("p", "r", status={"containerStatuses": [{"name": name, **status}]}), "vllm").trouble
    assert found.startswith(f"The container {name} {trouble}") if trouble else not found


def test_only_the_deployments_own_pods_count():
    sets = [item("old", "d", "1"), item("new", "d", "2"), item("theirs", "other", "2")]
    pods = [item("a", "old"), item("b", "new"), item("c", "theirs"), item("e", "new", status={"phase": "Failed"})]
    seen = view.View.of(item("d", "", "2"), [*sets, *pods], "vllm")
    assert [(pod.name, pod.current) for pod in seen.pods] == [("a", False), ("b", True)] and seen.mixed


def test_a_selector_keeps_its_expressions():
    terms = [{"key": "a", "operator": "NotIn", "values": ["x", "y"]}, {"key": "b", "operator": "DoesNotExist"}]
    assert view.selector({"selector": {"matchLabels": {"k": "v"}, "matchExpressions": terms}}) == "k=v,a notin (x,y),!b"


def kustomized(folder):
    if not KUBECTL.exists():
        pytest.skip("kubectl is missing: run scripts/setup cluster")
    listing = "".join(line[1:] for line in (folder / "patch.yml").read_text().splitlines(keepends=True)[1:4])
    (folder / "kustomization.yaml").write_text(yaml.safe_dump({"resources": ["base.yml"], **yaml.safe_load(listing)}))
    return yaml.safe_load(subprocess.check_output([KUBECTL, "kustomize", folder]))


def files(folder):
    return {"kubernetes_manifest": str(folder / "base.yml"), "kubernetes_patch_file": str(folder / "patch.yml")}


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("found", [found for found, _ in CHANGES])
def test_kustomize_makes_the_same_change_from_the_patch(tmp_path, found, again):
    base = deployment(**found)
    wanted = spec.wanted(base["spec"], SETTINGS)
    (tmp_path / "base.yml").write_text(yaml.safe_dump({**base, "spec": wanted} if again else base))
    (tmp_path / "patch.yml").write_text(text := overlay.make(replace(SETTINGS, **files(tmp_path))).text)
    assert kustomized(tmp_path)["spec"] == wanted and "s3cr3t" not in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: Service", "has no Deployment llm. It has: none"),
        ("{kind: Deployment, metadata: {name: llm}}", "it lacks `spec`"),
        (yaml.safe_dump_all([deployment()] * 2), "several Deployments"),
        (yaml.safe_dump(deployment(args=["-tp", 4])), "Put numbers in quotes"),
        (yaml.safe_dump(deployment(surge="many")), "of the wrong type"),
    ],
)
def test_a_manifest_that_wont_do_is_refused(tmp_path, text, message):
    (tmp_path / "base.yml").write_text(text)
    with pytest.raises(Refusal, match=message):
        overlay.make(replace(SETTINGS, **files(tmp_path)))


def test_the_playbook_writes_the_patch_once_and_without_a_cluster(tmp_path):
    (tmp_path / "none.json").write_text("{}")
    (tmp_path / "base.yml").write_text("\ufeff" + yaml.safe_dump(deployment()), newline="\r\n")
    given = {"kubernetes_deployment": "llm", "kubernetes_image": "baked:1", "kubernetes_kubectl": "/bin/false"}
    variables = {f"bi100_{name}": value for name, value in (given | files(tmp_path)).items()}
    for changed in (1, 0):
        output = playbook.play("kubernetes", tmp_path / "none.json", **variables).passed().output
        assert f"changed={changed}" in output and "can cut some" in " ".join(output.split())
    assert spec.server(kustomized(tmp_path)["spec"], None)["image"] == "baked:1"
    (tmp_path / "patch.yml").write_text("mine")
    assert "didn't write it" in playbook.play("kubernetes", tmp_path / "none.json", **variables).failed().output
    assert (tmp_path / "patch.yml").read_text() == "mine"
