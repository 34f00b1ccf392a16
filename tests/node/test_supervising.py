"""Children that hang, die or linger. The check and the cards here are stand-ins: no card can be wedged on purpose."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._base.machine import Context, Interpreter, Machine
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._probing.child import Deadlines
from ansible_collections.bi100.fleet.plugins.module_utils._probing.probe import Probe
from ansible_collections.bi100.fleet.plugins.module_utils._probing.verdicts import Runtime
from ansible_collections.bi100.fleet.plugins.module_utils._serving.launch import Launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers.process import Spawned

CARDS = Path(__file__).resolve().parents[2] / "files/engine/cards.py"
SAY = """import json, os, sys, time
def say(event, **more): print("BI100", json.dumps(dict(more, event=event)), flush=True)
"""
CHECK = """
print("INFO noise on standard output")
known = json.load(sys.stdin)["known"]
kernel = dict(fingerprint="ab", kernel="k", family="triton", card="Stand-in")
if "ab" not in known:
    say("begin", **kernel)
    say("run")
    {}
say("verdict", **known.get("ab", dict(kernel, verdict="ok", reason="")))
say("done", passed=True, path="fallback", reason="")
"""
GOOD_CARD, WEDGED_CARD = "say('done', passed=True)", "say('run', card='Card cuda:2'); time.sleep(60)"


def probe(folder, launch="pass", card=GOOD_CARD):
    (folder / "check.py").write_text(SAY + CHECK.format(launch))
    interpreter = Interpreter(sys.executable, Context(dir=str(folder)))
    return Probe(Machine(), Store(folder), Runtime(folder / "run"), interpreter, Deadlines(60, 1), SAY + card, 0.5, 4)


@pytest.mark.parametrize(("launch", "verdict"), [("pass", "ok"), ("os.abort()", "crashed"), ("time.sleep(60)", "hung")])
def test_a_verdict_is_kept_whatever_becomes_of_the_child(tmp_path, launch, verdict):
    runner = probe(tmp_path, launch)
    assert [kernel["verdict"] for kernel in runner.run("check", {"hung": []}, 60)["kernels"]] == [verdict]
    assert runner.runtime.verdicts()["ab"].verdict == verdict


@pytest.mark.parametrize(("number", "name"), [(9, "SIGKILL"), (40, "signal 40")])
def test_a_crash_names_the_signal_even_if_it_is_a_real_time_one(tmp_path, number, name):
    runner = probe(tmp_path, f"os.kill(os.getpid(), {number}); time.sleep(60)")
    (kernel,) = runner.run("check", {"hung": []}, 60)["kernels"]
    assert kernel["verdict"] == "crashed"
    assert f"killed by {name}." in kernel["reason"]


def test_the_card_is_checked_again_after_a_hang(tmp_path):
    runner = probe(tmp_path, "time.sleep(60)", WEDGED_CARD)
    with pytest.raises(Failure, match="Card cuda:2 is wedged") as failure:
        runner.run("check", {"hung": []}, 60)
    assert failure.value.code == "wedged_card"
    assert runner.runtime.hung() == [{"card": "Stand-in", "family": "triton"}]


def test_too_few_cards_fail_the_check_and_are_not_called_wedged(tmp_path):
    (tmp_path / "torch.py").write_text("class cuda: device_count = lambda: 2")  # a stand-in with two cards
    runner = replace(probe(tmp_path), card_script=CARDS.read_text(), card_timeout=60)
    with pytest.raises(Failure, match="needs 4 cards, and its environment shows 2") as failure:
        runner.check_cards()
    assert failure.value.details == {}


@pytest.mark.parametrize(("boot", "hangs"), [("an earlier one", 1), (procs.boot_id(), 0)])
def test_a_kernel_that_took_the_node_down_counts_as_hung(tmp_path, boot, hangs):
    runner = probe(tmp_path)
    runner.store.save("trying", {"boot_id": boot, "kernel": {"fingerprint": "ab", "card": "c", "family": "triton"}})
    runner.settle_reboot()
    assert len(runner.runtime.hung()) == hangs


def test_a_check_that_cannot_start_fails_with_its_last_words(tmp_path):
    result = probe(tmp_path).run("no_such_check", {"hung": []}, 60)
    assert not result["passed"]
    assert "No module named no_such_check" in result["reason"]


def test_orphans_are_found_by_their_marker_and_zombies_do_not_count(tmp_path):
    marker = ("BI100_SERVER", str(tmp_path))
    env = {**os.environ, marker[0]: marker[1]}
    with subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 60 & echo"], env=env, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        while procs.find(parent.pid):  # it ends, and stays a zombie until this block does
            time.sleep(0.01)
        (orphan,) = procs.family((), marker)
        procs.end([orphan], 0.1)
        assert not orphan.alive()


@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_wrapper_that_becomes_another_program_is_never_lost_from_sight(padding):
    again = 'exec sh -c "$0" "$0"'
    with subprocess.Popen(["sh", "-c", again, again], env={"PAD": "x" * padding, "BI100_SERVER": "a"}) as wrapper:
        process = procs.find(wrapper.pid)
        try:
            for _ in range(1000):
                assert process.environment().keys() >= {"PAD", "BI100_SERVER"}
                assert process.command() == ["sh", "-c", again, again]
        finally:
            wrapper.kill()


def test_a_process_without_an_environment_is_not_waited_for(monkeypatch):
    with subprocess.Popen(["/bin/cat"], env={}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        cat.stdin.write(b"up\n")
        cat.stdout.readline()
        process = procs.find(cat.pid)
        monkeypatch.setattr(procs, "time", mock.Mock(wraps=time, sleep=pytest.fail))
        assert process.environment() == {}
        cat.kill()
        os.waitid(os.P_PID, cat.pid, os.WEXITED | os.WNOWAIT)
        assert (process.environment(), process.command()) == ({}, [])  # a zombie
    assert (process.environment(), process.command()) == ({}, [])


def test_a_wrapper_that_leaves_its_server_behind_while_we_look_has_not_exited(tmp_path, monkeypatch):
    manager, listed = Spawned(Machine(), Launch(), tmp_path), procs.everyone
    script = "read -r _; sleep 60 &"
    with subprocess.Popen(["sh", "-c", script], env=dict([manager.marker]), stdin=subprocess.PIPE) as wrapper:

        def everyone():
            before = listed()
            wrapper.stdin.close()
            wrapper.wait()
            return before

        monkeypatch.setattr(procs, "everyone", everyone)
        try:
            assert manager.running()
        finally:
            procs.end(procs.family((), manager.marker), 1)
    assert not manager.running()
