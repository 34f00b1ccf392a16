"""Whether a node restarts, and the stored hashes on which that rests."""

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._probing.records import ProbeSettings
from ansible_collections.bi100.fleet.plugins.module_utils._serving.launch import Launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers import kinds
from ansible_collections.bi100.fleet.plugins.module_utils._steps.restart import NodeState, reasons

DOWN = {"listening": False, "healthy": False, "as_wanted": False, "same_files": False}


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ({}, []),
        ({"changed_files": 3, "as_wanted": False, "needs_probe": True}, ["3 files change"]),
        ({"interrupted": True, "lost": True}, ["a transaction was interrupted", "its patches were lost"]),
        (DOWN, ["no server runs"]),
        ({**DOWN, "changed_files": 2}, ["2 files change", "no server runs"]),
        ({"healthy": False}, ["the server fails /health"]),
        ({"listening": False, "healthy": False, "loading": True}, []),
        ({"same_image": False, "as_wanted": False}, ["its image changes"]),
        ({"as_wanted": False, "needs_probe": True}, ["its settings change"]),
        ({"as_wanted": False, "same_files": False}, ["it runs other files"]),
        ({"needs_probe": True}, ["its kernels must be probed"]),
        ({**DOWN, "managed": False}, []),
        ({"managed": False, "restores_over_our_server": True}, ["nothing served before"]),
        ({"restores_over_our_server": True}, []),
    ],
)
def test_the_reasons_for_a_restart(seen, expected):
    assert reasons(NodeState(**seen)) == expected


# The hashes below are those of format 1. Nodes hold them, so one that changes restarts every fleet. Never edit them.
SERVER = ["python3", "-m", "vllm.entrypoints.openai.api_server", "--model", "/model"]


@pytest.mark.parametrize(
    ("launch", "identity"),
    [
        (Launch(), "88911291b3d9"),
        (Launch("systemd", SERVER, {"A": "1"}, "/srv", "llm", 8001, "llm.service"), "fee17b59b97d"),
        (Launch("image", container={"name": "llm", "image": "sha256:ab"}), "a5791e01749c"),
        (Launch("container", ["x"], container={"name": "llm", "id": "cd"}), "f2b7d3f46fbc"),
    ],
)
def test_a_launch_keeps_its_hash(launch, identity):
    assert launch.identity() == Launch.load(launch.dump()).identity() == identity


@pytest.mark.parametrize(("risky", "model", "key"), [(False, {}, "cfadf7aeb25b"), (True, {"heads": 4}, "2a388ed5ff4d")])
def test_a_probe_keeps_its_key(risky, model, key):
    assert ProbeSettings(risky, False, 120, model, 300, 30, 20).key("0123456789ab", "fee17b59b97d") == key


def test_an_unknown_manager_is_refused():
    with pytest.raises(Refusal, match="no service manager `runit`"):
        kinds.named("runit", kinds.ON_A_HOST)
