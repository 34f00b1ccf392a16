"""Whole runs of the real code against a model of a cluster, with its invariants held after every step."""

import json
import random
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.names import PROGRAM
from ansible_collections.bi100.fleet.plugins.module_utils._image import expectation
from ansible_collections.bi100.fleet.plugins.plugin_utils._kubernetes import (
    found,
    image,
    journal,
    kubectl,
    overlay,
    patience,
    proof,
    rolling,
    run,
    strategy,
    view,
)
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout import holder

from tests.support.cluster_model import SETTINGS, Cluster, clone, deployment, limits, server

ONE_BY_ONE = "maxSurge: 0 and maxUnavailable: 1"
UNINSTALL = "-e bi100_kubernetes_uninstall=true"


class Site:
    """A cluster, and the people who run the playbook against it."""

    def __init__(self, monkeypatch, document, **options):
        self.cluster = cluster = Cluster(document, **options)
        self.spec, self.ended, self._ids = clone(document["spec"]), set(), count()
        for module in (image, patience, proof, rolling, run, view):
            monkeypatch.setattr(module, "time", cluster)
        monkeypatch.setattr(kubectl, "programs", SimpleNamespace(run=cluster.run))
        monkeypatch.setattr(holder, "has_ended", lambda who: who.run in self.ended)

    def run(self, image="baked:1", meanwhile=None, check_mode=False, **settings):
        """`meanwhile` gets the run before each of its calls of kubectl. `ok` is whether the playbook would exit 0."""
        me = holder.LockOwner(f"run{next(self._ids)}", "user", "controller", 1)
        settings = replace(SETTINGS, kubernetes_image=image, **settings)
        made = run.Run(settings, me, check_mode, lambda: b"program", lambda text: None, lambda plan: None)
        outer, began = self.cluster.before_call, self.cluster.now
        self.cluster.before_call = lambda: meanwhile and meanwhile(made)
        try:
            made.perform()
        except SystemExit:
            made.halted = "killed"
        self.cluster.before_call = outer
        self.kill(made)
        made.errors = " ".join(node["message"] for node in made.nodes.values() if node["code"])
        made.ok, made.seconds = not (made.halted or made.errors), self.cluster.now - began
        assert "s3cr3t" not in made.errors + made.halted
        return made

    def uninstall(self, **options):
        return self.run(None, kubernetes_uninstall=True, **options)

    def kill(self, made):
        self.ended.add(made.me.run)

    def kill_at(self, stage):
        return lambda made: self.stage == stage and self.kill(made)

    @property
    def stage(self):
        return json.loads(self.cluster.annotations.get(journal.ANNOTATION, '{"stage": "done"}'))["stage"]

    @property
    def images(self):
        return [pod.image for pod in self.cluster.pods if pod.ready]

    def assert_refused(self, message, **options):
        before = clone(self.cluster.spec), self.cluster.patches
        made = self.run(**options)
        assert message in made.halted and [node["outcome"] for node in made.nodes.values()] == ["refused"], made.halted
        assert (self.cluster.spec, self.cluster.patches) == before
        return made.halted


@pytest.fixture
def site_of(monkeypatch):
    return lambda document=None, **options: Site(monkeypatch, document or deployment(), **options)


# A cluster without a spare card


@pytest.mark.parametrize("quota", [False, True])
@pytest.mark.parametrize(("replicas", "start", "min_ready"), [(4, 660, 0), (8, 660, 0), (4, 60, 700)])
def test_a_surge_pod_may_wait_for_as_long_as_other_pods_make_progress(site_of, replicas, start, min_ready, quota):
    document = deployment("25%", "25%", replicas)
    document["spec"].update(minReadySeconds=min_ready, progressDeadlineSeconds=800)
    site = site_of(document, start=start, step=30, quota=quota)
    made = site.run()
    assert made.ok, made.errors
    assert site.images == ["baked:1"] * replicas


@pytest.mark.parametrize("quota", [False, True])
@pytest.mark.parametrize("document", [deployment("25%", "25%", 3), deployment(1, 0, 8), deployment("25%", "25%", 1)])
def test_a_strategy_that_needs_a_spare_card_fails_at_once_and_names_one_that_works(site_of, document, quota):
    site = site_of(document, step=2, quota=quota)
    pods = site.cluster.pods
    made = site.run()
    assert ONE_BY_ONE in made.errors and made.seconds < 30
    assert (site.cluster.spec, site.cluster.pods, site.stage) == (site.spec, pods, "done")
    site.cluster.spec["strategy"]["rollingUpdate"] = {"maxSurge": 0, "maxUnavailable": 1}
    site.cluster.step = 20
    assert site.run().ok


def test_with_one_spare_card_such_a_strategy_goes_through(site_of):
    site = site_of(deployment(1, 0, 3), spare=1, stop=100)
    assert site.run().ok and site.images == ["baked:1"] * 3


def test_a_cluster_that_adds_nodes_is_waited_for_where_the_timeout_is_set(site_of):
    site = site_of(deployment(1, 0))

    def add_a_node(_):
        site.cluster.cards = 3 if site.cluster.now > 400 else 2

    assert site.run(meanwhile=add_a_node, kubernetes_schedule_timeout=600).ok


def test_a_card_that_someone_else_takes_is_waited_for_until_the_timeout(site_of):
    site = site_of(deployment(1, 0, 3), spare=1, step=20)

    def take_the_card(_):
        site.cluster.cards = 3 if site.stage == "rest" else 4

    made = site.run(meanwhile=take_the_card)
    assert "no place for 620 s" in made.errors and ONE_BY_ONE in made.errors
    assert site.cluster.spec == site.spec and site.images == ["base:1"] * 3


def test_a_pod_that_never_gets_ready_is_given_up(site_of):
    site = site_of(deployment(1, 0), spare=1, start=10**6, step=200)
    assert "No further pod has come through" in site.run().errors and site.cluster.spec == site.spec


# Refusals


def with_spec(**values):
    document = deployment()
    return {**document, "spec": document["spec"] | values}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (with_spec(strategy={"type": "Recreate"}), "strategy is Recreate"),
        (deployment(0, "100%", 3), "all its 3 pods end at once"),
        (deployment(1, 2, 2), "all its 2 pods end at once"),
        (with_spec(paused=True), "paused"),
        (with_spec(replicas=0), "0 replicas"),
        (with_spec(minReadySeconds=strategy.HOLD), "cut short"),
        (deployment(lifecycle={"preStop": {"httpGet": {"path": "/bye"}}}), "of the kind httpGet"),
    ],
)
def test_both_modes_refuse_alike(site_of, tmp_path, document, message):
    site = site_of()
    site.cluster.document["spec"] = document["spec"]
    halted = site.assert_refused(message)
    (tmp_path / "base.yml").write_text(yaml.safe_dump(document))
    with pytest.raises(Refusal) as refusal:
        overlay.make(replace(SETTINGS, kubernetes_manifest=tmp_path / "base.yml", kubernetes_patch_file="patch.yml"))
    assert halted.startswith(str(refusal.value))


def test_both_modes_refuse_an_image_that_isnt_baked(site_of, tmp_path):
    site = site_of()
    refusal = site.assert_refused("without that program is not baked", image="base:2")
    assert "no such file or directory" in refusal  # the runtime's own words
    (tmp_path / "base.yml").write_text(yaml.safe_dump(deployment()))
    files = {"kubernetes_manifest": tmp_path / "base.yml", "kubernetes_patch_file": "patch.yml"}
    engine = ["sh", "-c", """echo '[{"Config": {}}]'"""]
    with pytest.raises(Refusal, match="so it is not baked"):
        overlay.make(replace(SETTINGS, container_engine=engine, **files))


def test_a_manifest_without_a_strategy_has_the_default_one(tmp_path):
    document = deployment()
    del document["spec"]["strategy"], document["spec"]["replicas"]
    (tmp_path / "base.yml").write_text(yaml.safe_dump(document))
    made = overlay.make(replace(SETTINGS, kubernetes_manifest=tmp_path / "base.yml", kubernetes_patch_file="p.yml"))
    assert any(ONE_BY_ONE in note for note in made.notes)


def test_a_missing_deployment_and_someone_elses_rollout_are_refused(site_of):
    site = site_of()
    site.assert_refused("has no container web", kubernetes_container="web")
    site.assert_refused("There is no Deployment other", kubernetes_deployment="other")
    site.cluster.edit(image="base:2")
    site.assert_refused("Someone else's rollout")


def test_a_deployment_that_is_deleted_ends_the_run(site_of):
    site = site_of()
    made = site.run(meanwhile=lambda _: site.stage == "rest" and site.cluster.document["metadata"].update(name="gone"))
    assert made.halted == "Someone has deleted the Deployment."


FLUX = {"kustomize.toolkit.fluxcd.io/name": "apps"}
INSTANCE = {"app.kubernetes.io/instance": "llm"}


def written_by(manager, part="f:spec"):
    return {"managedFields": [{"manager": manager, "fieldsV1": {part: {}}}]}


def marked(site_of, marks):
    document = deployment()
    return site_of({**document, "metadata": document["metadata"] | marks})


@pytest.mark.parametrize(
    ("marks", "manager"),
    [
        ({"annotations": {"argocd.argoproj.io/tracking-id": "app:apps/Deployment:ai/llm"}}, "Argo CD manages"),
        ({"labels": {"argocd.argoproj.io/instance": "app"}}, "Argo CD manages"),
        ({"labels": INSTANCE, **written_by("argocd-controller")}, "Argo CD manages"),
        ({"labels": INSTANCE, **written_by("argocd-application-controller")}, "Argo CD manages"),
        ({"labels": FLUX}, "Flux manages"),
        ({"labels": FLUX, "annotations": {"kustomize.toolkit.fluxcd.io/ssa": "Merge"}}, "Flux manages"),
        ({"labels": {"helm.toolkit.fluxcd.io/name": "llm"}}, "Flux manages"),
        ({"annotations": {"fluxcd.io/sync-checksum": "f74e"}}, "Flux manages"),
        ({"ownerReferences": [{"kind": "InferenceService", "name": "q", "controller": True}]}, "InferenceService q"),
    ],
)
def test_a_deployment_that_a_controller_manages_is_refused(site_of, marks, manager):
    for check_mode in (True, False):
        halted = marked(site_of, marks).assert_refused(manager, check_mode=check_mode)
        assert "ownerReferences" in marks or "bi100_kubernetes_patch_file" in halted


@pytest.mark.parametrize(
    ("marks", "before"),
    [
        ({"labels": INSTANCE, "annotations": {"meta.helm.sh/release-name": "qwen"}}, "the Helm release qwen"),
        ({"annotations": {"argocd.argoproj.io/tracking-id": "app:apps/Deployment:other/llm"}}, "own manifest"),
        (written_by("argocd-controller", "f:metadata"), "own manifest"),
        ({"labels": FLUX, "annotations": {"kustomize.toolkit.fluxcd.io/ssa": "IfNotPresent"}}, "own manifest"),
        ({"labels": FLUX, "annotations": {"kustomize.toolkit.fluxcd.io/reconcile": "disabled"}}, "own manifest"),
        ({"ownerReferences": [{"kind": "Application", "name": "q"}]}, "own manifest"),
    ],
)
def test_the_plan_for_any_other_says_when_to_take_our_fields_out(site_of, marks, before):
    site = marked(site_of, marks)
    made = site.run(check_mode=True)
    assert made.ok and made.changed and not site.cluster.patches
    assert any(before in note and UNINSTALL in note for note in made.plan.notes)


def test_a_managed_deployment_can_still_be_checked_and_be_rid_of_our_fields(site_of):
    site = site_of()
    site.run()
    site.cluster.document["metadata"]["labels"] = FLUX
    assert site.run().ok
    assert site.uninstall().ok and site.cluster.spec == site.spec


# Taking our fields out


def test_one_command_takes_our_fields_out_however_many_rollouts_there_were(site_of):
    site = site_of()
    assert [site.run(name).ok for name in ("baked:1", "baked:2", "wrong:1")] == [True, True, False]
    assert site.uninstall(check_mode=True).changed and site.images == ["baked:2"] * 2
    for changed in (True, False):
        made = site.uninstall()
        assert (made.ok, made.changed, site.cluster.spec, site.images) == (True, changed, site.spec, ["base:1"] * 2)


def forget_the_record(site):
    """Release 0.2.0 kept only the journal."""
    del site.cluster.annotations[found.ANNOTATION]


@pytest.mark.parametrize("recorded", [True, False])
def test_it_mends_a_deployment_whose_manifest_was_applied_over_our_fields(site_of, recorded):
    site = site_of()
    site.run()
    if not recorded:
        forget_the_record(site)
    site.cluster.edit(image="base:2", command=[*server(site.cluster.spec["template"])["command"], "--new-flag"])
    site.cluster.sleep(200)
    assert site.images == ["baked:1"]
    site.assert_refused(UNINSTALL)
    assert site.uninstall().ok and site.images == ["base:2"] * 2
    theirs = server(site.spec["template"])
    assert server(site.cluster.spec["template"]) == theirs | {
        "image": "base:2",
        "command": [*theirs["command"], "--new-flag"],
    }


def test_without_a_record_the_replica_sets_tell_what_the_site_had(site_of):
    site = site_of()
    site.run()
    forget_the_record(site)
    site.run("baked:2")
    del site.cluster.sets[:-1]
    assert site.uninstall().ok and site.cluster.spec["template"] == site.spec["template"]


def test_where_nothing_tells_what_the_site_had_nothing_is_guessed(site_of):
    site = site_of()
    site.run()
    forget_the_record(site)
    del site.cluster.sets[:-1]
    assert any("kubectl replace" in note for note in site.run("baked:2").plan.notes)
    site.assert_refused("kubectl replace", kubernetes_uninstall=True)


def test_fields_from_the_sites_own_manifest_stay(site_of):
    site = site_of(deployment(image="baked:0", command=[PROGRAM, "serve", "--", "vllm"]))
    site.assert_refused("your own manifest or patch", kubernetes_uninstall=True)
    assert not any(UNINSTALL in note for note in site.run().plan.notes)
    assert site.uninstall().ok and site.cluster.spec == site.spec


def test_it_fails_if_the_sites_own_pods_dont_come_up(site_of):
    site = site_of(step=100)
    site.run()
    site.cluster.start = 10**6
    assert "only 0 of 2 old pods are ready" in site.uninstall().errors


def test_it_names_the_new_pods_that_stay_although_enough_old_ones_are_ready(site_of):
    site = site_of(spare=2, step=100)
    site.run()
    site.cluster._roll = lambda newest: setattr(newest, "replicas", 2)  # the controller adds pods, and removes none
    errors = site.uninstall().errors
    assert f"pods of the new template are left: {site.cluster.pods[0].name}" in errors and "only" not in errors


def test_a_second_try_waits_for_the_pods_that_the_first_left_starting(site_of):
    site = site_of(deployment(replicas=1), start=600)
    site.run()
    site.uninstall(meanwhile=site.kill_at("back"))
    site.cluster.edit(workingDir="/theirs")
    assert site.uninstall().ok and site.images == ["base:1"]


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1, "containers": {"vllm": {}}}', '{"format": 2}'])
def test_a_record_that_cant_be_read_is_refused(site_of, text):
    marked(site_of, {"annotations": {found.ANNOTATION: text}}).assert_refused(found.ANNOTATION)


# The old pods' answers


def test_the_first_pod_is_held_against_an_old_one_and_the_rest_against_the_first(site_of):
    site = site_of(deployment(replicas=3))
    old = site.cluster.pods[0].name
    assert site.run().ok
    first, *rest = site.cluster.pods
    assert list(first.expected["peers"]) == [old]
    assert all(pod.expected["canaries"][first.name]["answers"] for pod in rest)


@pytest.mark.parametrize(
    ("bad", "reason"), [("wrong:1", "-e bi100_accept_answers=true"), ("crashing:1", "ImportError with ***")]
)
def test_a_pod_that_fails_sends_the_deployment_back(site_of, bad, reason):
    site = site_of()
    assert reason in site.run(bad).errors
    assert (site.cluster.spec, site.images) == (site.spec, ["base:1"] * 2)


def test_the_cause_is_told_even_if_the_deployment_cant_be_sent_back(site_of):
    site = site_of()
    look_at_the_log = site.cluster._logs

    def go_away(*arguments):
        site.cluster.outage = 1
        return look_at_the_log(*arguments)

    site.cluster._logs = go_away
    halted = site.run("crashing:1").halted
    assert "isn't sent back yet" in halted and "ImportError" in halted
    assert site.run().ok


@pytest.mark.parametrize("resumed", [False, True])
def test_nothing_that_a_client_sent_is_quoted_from_a_pod_that_has_served(site_of, resumed):
    site = site_of()
    site.cluster.log = "ValueError: hush\nINFO 12-31 02:36:57 logger.py:37] Received request c-1: prompt: 'hush'"

    def crash(made):
        if site.stage == "rest":
            next(pod for pod in site.cluster.pods if pod.baked).crashed = True

    if resumed:
        site.run(meanwhile=site.kill_at("rest"))
    errors = site.run(meanwhile=crash).errors
    assert "Received request c-1" in errors and "hush" not in errors


@pytest.mark.parametrize("how", ["busy", "unreachable"])
def test_every_old_pod_is_tried_and_if_none_answers_nothing_is_changed(site_of, how):
    site = site_of(deployment(replicas=5))
    for pod in site.cluster.pods:
        pod.silent = how
    site.assert_refused("No old pod gives answers")
    assert [pod.asked for pod in site.cluster.pods] == [1] * 5
    site.cluster.pods[-1].silent = ""
    assert "bi100_accept_answers" in site.run("wrong:1").errors and site.cluster.spec == site.spec


def test_questions_that_end_one_old_server_are_put_to_no_other(site_of):
    site = site_of(deployment(replicas=3))
    for pod in site.cluster.pods:
        pod.silent = "fragile"
    site.assert_refused("stopped serving when it was asked")
    assert len(site.images) == 2


def test_it_goes_on_uncompared_only_if_told_to_or_if_no_old_pod_serves(site_of):
    for name, accept in (("crashing:0", False), ("base:1", True)):
        site = site_of(deployment(image=name))
        made = site.run("wrong:1", accept_answers=accept)
        assert made.ok and "not compared" in made.notes[0]


def test_what_the_run_accepts_and_demands_reaches_every_new_pod(site_of):
    site = site_of()
    given = {"accept": ["routes"], "same_answers": True}
    assert site.run("baked:2", **given).ok
    assert [expectation.settings_of_the_rollout(pod.expected) for pod in site.cluster.pods] == [given] * 2


def test_answers_too_large_for_the_journal_are_asked_for_again_on_resuming(site_of):
    site = site_of()
    site.cluster.padding = "x" * 200_000
    site.run("wrong:1", meanwhile=site.kill_at("first"))
    assert "bi100_accept_answers" in site.run("wrong:1").errors and site.cluster.spec == site.spec


# Other writers


def test_another_runs_lock_holds_until_that_has_ended_or_is_overruled(site_of):
    site = site_of()
    first = site.run(meanwhile=site.kill_at("first"))
    site.ended.remove(first.me.run)
    site.assert_refused(f"Rollout {first.me.run} holds the lock")
    site.assert_refused(f"Rollout {first.me.run} holds the lock", kubernetes_uninstall=True)
    assert site.run(unlock=True).ok


def test_a_run_whose_lock_is_taken_writes_no_more(site_of):
    site, rivals = site_of(), []

    def take_over(_):
        if site.stage == "first" and not rivals:
            rivals.append(site.run(unlock=True, meanwhile=lambda made: site.cluster.patches > 1 and site.kill(made)))

    assert "has taken over" in site.run(meanwhile=take_over).halted and site.cluster.patches == 2


def test_a_change_made_after_the_plan_is_never_overwritten(site_of):
    site = site_of()
    site.cluster.pods[0].silent = "busy"

    def edit(_):
        if site.cluster.pods[0].asked and "workingDir" not in server(site.cluster.spec["template"]):
            site.cluster.edit(workingDir="/theirs")

    assert "Someone else has just changed" in site.run(meanwhile=edit).halted
    assert server(site.cluster.spec["template"]) == {**server(site.spec["template"]), "workingDir": "/theirs"}


@pytest.mark.parametrize("stage", ["first", "rest", "back", "done"])
def test_a_deployment_as_release_0_2_left_it_is_finished_and_can_be_rid_of_our_fields(site_of, stage):
    frozen = json.loads((Path(__file__).parent / "kubernetes_format1.json").read_text())[stage]
    site = site_of()
    site.cluster.document = {**frozen, "metadata": {**frozen["metadata"], "generation": 9}}
    site.cluster.sleep(300)
    assert site.stage == stage
    made = site.run(unlock=True)
    assert made.ok and site.images == ["baked:1"] * 2, made.errors
    assert site.uninstall().ok and site.cluster.spec["template"] == site.spec["template"]


# Anything, at any step


class Story:
    """Runs of any kind on one cluster, each with a mishap at some call of kubectl."""

    def __init__(self, site_of, seed):
        self.random = pick = random.Random(seed)
        surge, unavailable = pick.choice([(0, 1), (1, 0), ("25%", "25%"), (2, 1), ("50%", 0), (0, "10%")])
        document = deployment(surge, unavailable, pick.choice([1, 2, 3, 4, 5]))
        if pick.random() < 0.3:
            document["spec"]["minReadySeconds"] = 200
        self.spare = pick.choice([0, 0, 1, 3])
        options = {"start": pick.choice([100, 700]), "stop": pick.choice([0, 200]), "quota": pick.random() < 0.3}
        self.site = site_of(document, spare=self.spare, step=100, **options)
        self.cluster = self.site.cluster
        self.cluster.after_tick = self.check_step
        self.may_lose = limits(document["spec"])[1]
        self.proved, self.edited = {"base:1"}, False

    def check_step(self):
        pods, spec = self.cluster.pods, self.site.spec
        assert len(self.site.images) >= spec["replicas"] - self.may_lose, "the site's floor"
        self.proved |= {pod.image for pod in pods if pod.proved}
        if not self.edited:  # someone else's template rolls as they wrote it
            assert sum(pod.image not in self.proved for pod in pods) <= 1, "a second pod of an unproved image"

    def edit(self, _):
        self.edited = True
        server(self.site.spec["template"])["workingDir"] = folder = f"/{self.random.random()}"
        self.cluster.edit(workingDir=folder)

    def rival(self, made):
        locked = self.site.stage != "done" and journal.read(self.cluster.document).holder == made.me
        if locked:
            self.site.assert_refused("holds the lock", image="baked:9")

    def outage(self, _):
        self.cluster.outage = self.random.choice([1, 2, 5])

    def lose_answer(self, _):
        self.cluster.lose_answer = True

    def silence(self, _):
        self.random.choice(self.cluster.pods).silent = self.random.choice(["busy", "unreachable"])

    def play(self, image, mishap=None, **settings):
        calls, due = count(), self.random.randrange(self.random.choice([14, 60]))

        def meanwhile(made):
            if mishap and next(calls) == due:
                mishap(made)

        made = self.site.run(image, meanwhile, kubernetes_uninstall=not image, **settings)
        self.cluster.outage = 0
        now = server(self.cluster.spec["template"])
        assert now.get("workingDir") == server(self.site.spec["template"]).get("workingDir"), "their edit is lost"
        if made.ok and mishap != self.edit:
            self.check_as_asked(image)
        self.cluster.sleep(self.random.choice([0, 0, 2000]))
        return made

    def check_as_asked(self, image):
        spec, theirs = self.cluster.spec, self.site.spec
        assert self.site.stage == "done"
        assert all(spec.get(key) == theirs.get(key) for key in ("strategy", "minReadySeconds"))
        assert self.site.images == [image or "base:1"] * theirs["replicas"]
        assert image or spec == theirs
        assert self.edited or not (image or "").startswith(("wrong", "crashing"))


@pytest.mark.parametrize("seed", range(80))
def test_whatever_happens_the_invariants_hold_and_the_next_run_sets_it_right(site_of, seed):
    story = Story(site_of, seed)
    site, pick = story.site, story.random
    mishaps = [None, site.kill, site.kill, story.rival, story.outage, story.lose_answer, story.silence, story.edit]
    for _ in range(4):
        story.play(pick.choice(["baked:1", "baked:1", "baked:2", "wrong:1", "crashing:1", None]), pick.choice(mishaps))

    story.cluster.cards += not (story.spare or story.may_lose)
    for pod in story.cluster.pods:
        pod.silent = ""
    if story.edited:  # their rollout may be of a bad image, and is theirs to end
        story.cluster.sleep(8000)
        assert story.play(None).ok
    for image_name in ("baked:3", None):
        made = story.play(image_name)
        assert made.ok, made.errors
