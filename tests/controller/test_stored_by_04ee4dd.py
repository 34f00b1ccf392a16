"""What release 04ee4dd stored of a real engine, in an image and on a Deployment. tests/released plays on its nodes."""

import json
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._gate.records import Baseline
from ansible_collections.bi100.fleet.plugins.module_utils._image import expectation
from ansible_collections.bi100.fleet.plugins.module_utils._patching import manifest
from ansible_collections.bi100.fleet.plugins.module_utils._serving.facts import Answer
from ansible_collections.bi100.fleet.plugins.module_utils._serving.releases import Releases
from ansible_collections.bi100.fleet.plugins.plugin_utils._kubernetes import journal
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import history

FROZEN = Path(__file__).resolve().parents[1] / "released/04ee4dd"
SERVER = FROZEN / "host/state/servers/node1"


def read(path):
    return json.loads((FROZEN / path).read_bytes())


def holds(new, old):
    """Whether `new` has every value of `old` in the same place. It may have more keys, and another format."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items() if key != "format")
    return json.loads(json.dumps(new)) == old


def test_the_engines_readings_of_a_command_open_whole():
    stored = read(SERVER / "engine.json")["answers"]
    opened = [Answer.load(each).dump() for each in Store(SERVER).load("engine")["answers"]]
    assert [holds(new, old) for new, old in zip(opened, stored, strict=True)] == [True, True]


def test_the_baselines_of_the_server_as_found_and_of_its_gate_open_whole():
    stored = [each["smoke"]["baseline"] for each in read(SERVER / "releases.json")["good"]]
    opened = [Baseline.load(each.smoke["baseline"], "a release") for each in Releases.read(Store(SERVER)).good]
    assert all(baseline.answers for baseline in opened)
    assert [holds(new.dump(), old) for new, old in zip(opened, stored, strict=True)] == [True, True]


@pytest.mark.parametrize("state", ["host/state", "cluster/baked"])
def test_a_manifest_opens_whole(state):
    opened = manifest.dump(manifest.entries(Store(FROZEN / state)))
    assert opened["installs"] and holds(opened["installs"], read(f"{state}/manifest.json")["installs"])


def test_a_new_pod_takes_the_answers_of_an_old_one():
    with (FROZEN / "cluster/answers.json").open("rb") as said:
        (peer,) = expectation.read(said, "the old pod")["peers"].values()
    assert holds(Baseline.load(peer, "the old pod").dump(), read("cluster/answers.json"))


def test_a_deployment_that_was_held_at_its_first_pod_can_go_on_or_back():
    deployment = read("cluster/held.json")
    stored = json.loads(deployment["metadata"]["annotations"]["bi100.fleet/rollout"])
    opened = journal.read(deployment)
    assert opened.stage is journal.Stage.FIRST and opened.describes(deployment)
    assert (opened.holder.run, opened.old, opened.pacing) == (stored["holder"]["run"], stored["old"], stored["pacing"])


def test_a_deployment_that_was_rolled_has_no_rollout_under_way():
    assert journal.read(read("cluster/done.json")) == journal.Journal()


def test_the_history_reads_the_report_of_a_real_node_as_that_release_did():
    built = history.build(FROZEN / "host/reports", {}, limited=False)
    (new,), (old,) = built["runs"], read("host/reports/history.json")["runs"]
    assert holds(new, old) and not built["notes"]
