"""What the scenario tries on its cluster, in order: `test_before` ahead of `converge`, and `test_after` past it."""

import json
import os
import signal
from pathlib import Path

import pytest

from lab import image, kubernetes, processes, system
from tests.support import playbook

FOLDER = Path(os.environ["BI100_LAB"])
GOOD, WRONG, CRASHING = (f"localhost/bi100-lab:{name}" for name in ("good", "wrong", "crashing"))
SETTINGS = json.loads((FOLDER / "settings.json").read_text())
KUBECONFIG = Path(SETTINGS["bi100_kubernetes_kubeconfig"])
INVENTORY = FOLDER / "none.json"


def get(*words):
    client = SETTINGS["bi100_kubernetes_kubectl"]
    return json.loads(system.run(client, f"--kubeconfig={KUBECONFIG}", "get", *words, "--output=json"))


def deployment():
    return get("deployment", "llm")


def pods():
    """The image of each pod that isn't leaving."""
    staying = [each for each in get("pods", "-lapp=llm")["items"] if "deletionTimestamp" not in each["metadata"]]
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
        ({"deployment": "other"}, '"other" not found'),
        ({"container": "web"}, "has no container web"),
        ({"image": image.NAME}, "so it is not baked"),
    ],
)
def test_before_any_change_a_mistake_is_refused(settings, message):
    before = deployment()["metadata"]["generation"], pods()
    run = roll(**settings).failed()
    assert message in run.report["halted"] and list(run.outcomes.values()) == ["refused"]
    assert (deployment()["metadata"]["generation"], pods()) == before


def test_before_the_rollout_check_mode_shows_the_change():
    before = deployment()
    output = roll("--check", "--diff").passed().output
    assert f"+      image: {GOOD}" in output and "changed=1" in output
    assert deployment()["metadata"]["generation"] == before["metadata"]["generation"]
    (FOLDER / "found.json").write_text(json.dumps(before["spec"]))


def test_before_the_first_pod_has_passed_no_second_one_follows_a_killed_run():
    (FOLDER / "loading").touch()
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
    spec, before = deployment()["spec"], set(pods())
    run = roll(image=bad).failed()
    (trouble,) = run.report["attention"]
    assert trouble["outcome"] == "rolled_back" and reason in trouble["message"] and reason in run.output
    assert (deployment()["spec"], list(pods().values())) == (spec, [GOOD, GOOD])
    assert before & set(pods())


def test_after_all_this_no_request_has_failed():
    (FOLDER / "loading").unlink()
    processes.wait_until((FOLDER / "tally.json").exists, "the tally", 200)
    tally = json.loads((FOLDER / "tally.json").read_text())
    assert (tally["errors"], tally["complete"] > 20) == ([], True)
