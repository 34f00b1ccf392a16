"""What the scenario tries on its cluster, in order: `test_before` ahead of `converge`, and `test_after` past it."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from lab import image, kubernetes, processes, system
from tests.support import playbook

FOLDER = Path(os.environ["BI100_LAB"])
GOOD, WRONG, CRASHING, IDLING = (f"localhost/bi100-lab:{name}" for name in ("good", "wrong", "crashing", "idling"))
SETTINGS = json.loads((FOLDER / "settings.json").read_text())
KUBECONFIG = Path(SETTINGS["bi100_kubernetes_kubeconfig"])
INVENTORY = FOLDER / "none.json"
IDLERS = {"deployment": "idlers", "image": IDLING}
UNCOMPARED = ("-e", "bi100_accept_answers=true")


def kubectl(*words):
    return system.run(SETTINGS["bi100_kubernetes_kubectl"], f"--kubeconfig={KUBECONFIG}", *words)


def get(*words):
    return json.loads(kubectl("get", *words, "--output=json"))


def deployment(name="llm"):
    return get("deployment", name)


def pods(name="llm"):
    """The image of each pod that isn't leaving."""
    staying = [each for each in get("pods", f"-lapp={name}")["items"] if "deletionTimestamp" not in each["metadata"]]
    return {each["metadata"]["name"]: each["spec"]["containers"][0]["image"] for each in staying}


def variables(**settings):
    INVENTORY.write_text("{}")
    return {**SETTINGS, **{f"bi100_kubernetes_{name}": value for name, value in settings.items()}}


def roll(*arguments, **settings):
    return playbook.play("kubernetes", INVENTORY, *arguments, **variables(**settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kubeconfig": KUBECONFIG.with_name("stranger.json")}, 'User "stranger" cannot get'),
        ({"deployment": "other"}, "There is no Deployment other"),
        (IDLERS, "No old pod gives answers"),
        ({"image": image.NAME}, "without that program is not baked"),
    ],
)
def test_before_any_change_a_mistake_is_refused(settings, message):
    def state():
        return [(deployment(name)["metadata"]["generation"], pods(name)) for name in ("llm", "idlers")]

    before = state()
    run = roll(**settings).failed()
    assert message in run.report["halted"] and list(run.outcomes.values()) == ["refused"]
    assert state() == before


def allow_unavailable(limit):
    strategy = {"rollingUpdate": {"maxUnavailable": limit}}
    kubectl("patch", "deployment/idlers", f"--patch={json.dumps({'spec': {'strategy': strategy}})}")


def test_before_a_pod_ends_a_strategy_that_needs_a_spare_card_fails_on_the_full_node():
    allow_unavailable(0)
    before = deployment("idlers")["spec"], pods("idlers")
    (trouble,) = roll(*UNCOMPARED, **IDLERS).failed().report["attention"]
    assert f"Insufficient {kubernetes.CARD}" in trouble["message"]
    assert "maxSurge: 0 and maxUnavailable: 1" in trouble["message"]
    assert (deployment("idlers")["spec"], pods("idlers")) == before
    allow_unavailable("25%")


def one_pod_loads_and_one_has_no_place():
    every = get("pods", "-lapp=idlers")["items"]
    new = [each for each in every if each["spec"]["containers"][0]["image"] == IDLING]
    return len(every) == 5 and sorted("nodeName" in each["spec"] for each in new) == [False, True, True]


def test_before_the_full_node_has_room_a_surge_pod_waits_and_then_one_command_takes_our_fields_out():
    site, timeout = deployment("idlers")["spec"], 20
    with playbook.start("kubernetes", INVENTORY, *UNCOMPARED, **variables(**IDLERS, schedule_timeout=timeout)) as run:
        processes.wait_until(lambda: one_pod_loads_and_one_has_no_place() or run.poll() is not None, "a surge", 600)
        time.sleep(timeout + 5)
        (FOLDER / "shared/loaded").touch()
        output = run.communicate()[0]
    assert (run.returncode, list(pods("idlers").values())) == (0, [IDLING] * 4), output
    assert "bi100_kubernetes_uninstall=true" in output

    kubectl("apply", f"--filename={FOLDER}/idlers.json")
    processes.wait_until(lambda: image.NAME in pods("idlers").values(), "the old image, with our probes", 600)
    roll(**IDLERS, uninstall=True).passed()
    assert deployment("idlers")["spec"] == site and deployment("idlers")["status"]["readyReplicas"] == 4

    kubectl("apply", "--server-side", "--field-manager=argocd-controller", f"--filename={FOLDER}/idlers.json")
    assert "Argo CD manages" in roll("--check", **IDLERS).failed().output


def test_before_the_rollout_check_mode_shows_the_change():
    before = deployment()
    output = roll("--check", "--diff").passed().output
    assert f"+      image: {GOOD}" in output and "changed=1" in output
    assert deployment()["metadata"]["generation"] == before["metadata"]["generation"]
    (FOLDER / "found.json").write_text(json.dumps(before["spec"]))


def test_before_the_first_pod_has_passed_no_second_one_follows_a_killed_run():
    with playbook.start("kubernetes", INVENTORY, **variables()) as process:
        processes.wait_until(lambda: GOOD in pods().values() or process.poll() is not None, "a new pod", 600)
        assert process.poll() is None, process.stdout.read()
        os.killpg(process.pid, signal.SIGKILL)
    processes.wait_until(lambda: not processes.with_argument(INVENTORY), "the killed run's workers to end", 600)
    processes.wait_until(lambda: deployment()["status"].get("readyReplicas") == 2, "the new pod to be ready", 600)
    assert sorted(pods().values()) == [image.NAME, GOOD]
    assert json.loads((FOLDER / "reports/latest.json").read_text())["interrupted"]


def test_after_the_rollout_each_pod_is_proved_and_the_rest_is_the_sites():
    reports = [json.loads(path.read_text()) for path in sorted(FOLDER.glob("reports/2*.json"))]
    rolled, again = reports[-2:]
    assert set(pods().values()) == {GOOD} and sorted(rolled["nodes"]) == sorted(again["nodes"]) == sorted(pods())
    assert [len(wave) for wave in rolled["waves"]] == [1, 1]
    for (name,), compared in zip(rolled["waves"], ("baseline", "canary"), strict=True):
        node = rolled["nodes"][name]
        assert (node["outcome"], node["prefill"]["kernel"]) == ("upgraded", "safe")
        (check,) = (each for each in node["gate"] if each["name"] == compared)
        assert check["outcome"] == "passed", check["reason"]
        assert again["nodes"][name]["outcome"] == "unchanged" and name in (FOLDER / "reports/latest.html").read_text()

    found, spec = json.loads((FOLDER / "found.json").read_text()), deployment()["spec"]
    (old,), (new,) = (each["template"]["spec"]["containers"] for each in (found, spec))
    assert (spec["strategy"], spec.get("minReadySeconds")) == (found["strategy"], None)
    assert new["resources"]["limits"] == {kubernetes.CARD: "1"}
    assert [new[key] for key in ("args", "env", "volumeMounts")] == [
        old[key] for key in ("args", "env", "volumeMounts")
    ]


@pytest.mark.parametrize(
    ("bad", "reason"), [(WRONG, "-e bi100_accept_answers=true"), (CRASHING, "No module named 'torch'")]
)
def test_after_a_pod_fails_the_deployment_goes_back(bad, reason):
    (FOLDER / "loading").touch()  # not before, since the site's own pods may cut requests as they end
    spec, before = deployment()["spec"], set(pods())
    run = roll(image=bad).failed()
    (trouble,) = run.report["attention"]
    assert trouble["outcome"] == "rolled_back" and reason in trouble["message"] and reason in run.output
    assert (deployment()["spec"], list(pods().values())) == (spec, [GOOD, GOOD])
    assert before & set(pods())


def test_after_all_this_no_request_has_failed():
    (FOLDER / "loading").unlink()
    processes.wait_until((FOLDER / "tally.json").exists, "the tally", 200)
    for tally in json.loads((FOLDER / "tally.json").read_text()):
        assert (tally["errors"], tally["complete"] > 0) == ([], True)
