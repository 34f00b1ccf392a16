"""Disk full, read-only tree, SIGKILL at any step, two runs at once: wholly old or wholly new, and never torn."""

import ctypes
import itertools
import os
import resource
import shutil
import signal
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._patching import transaction
from ansible_collections.bi100.fleet.plugins.module_utils._patching.patcher import KEEP, Selection

from tests.support.toy import CORE, FILES, UTIL, Toy, contents, release, set_limit, with_wheel

DONE, REFUSED, KILLED = 0, 2, -signal.SIGKILL
RENAMES = {"os.rename", "os.remove"}
WRITES = {*RENAMES, "open", "os.mkdir", "os.rmdir", "os.chmod", "os.chown", "os.utime"}


def fork(*steps):
    pid = os.fork()
    if pid:
        return pid
    try:
        for step in steps:
            step()
        os._exit(DONE)
    except Refusal as refusal:
        os._exit(REFUSED if "Can't write" in str(refusal) else 1)
    except BaseException:
        traceback.print_exc()  # which a full disk fails too
    finally:
        os._exit(1)


def wait(pid):
    status = os.waitpid(pid, 0)[1]
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def signal_at(wanted, number=signal.SIGKILL):
    """Have this process signal itself just before the audited event that `wanted` picks."""

    def hook(event, arguments):
        reads = event == "open" and not arguments[2] & os.O_WRONLY
        if event in WRITES and not reads and wanted(event, arguments):
            os.kill(os.getpid(), number)

    return lambda: sys.addaudithook(hook)


def step_number(number, events=WRITES, under=""):
    steps = itertools.count()
    return lambda event, arguments: event in events and under in str(arguments[0]) and next(steps) == number


def the_commit(event, arguments):
    return event == "os.rename" and str(arguments[1]).endswith("manifest.json")


class Change:
    """A patched install, and a selection that edits, restores, adds and deletes files."""

    def __init__(self, folder, wheel=False):
        self.toy = toy = Toy(folder / "node")
        toy.add("old", set_limit(2), holds={"vllm/old/file.py": "A = 1\n"})
        toy.apply()
        toy.drop("old")
        toy.add("new", {"file": UTIL, "append": "X = 1"}, holds={"vllm/new/large.txt": "text\n" * 2000})
        self.selection = toy.selection()
        if wheel:
            self.selection = with_wheel(self.selection, folder, "2.0", {**FILES, CORE: b"LIMIT = 20\n"})
        self.old = toy.contents()
        self.save()
        self.run()
        self.new = toy.contents()
        self.restore()

    def run(self):
        return self.toy.patcher.apply(self.selection)

    def recover(self):
        transaction.recover(self.toy.patcher.machine, self.toy.patcher.store)

    def save(self):
        self.copy = self.toy.folder.with_name(os.urandom(4).hex())
        shutil.copytree(self.toy.folder, self.copy)

    def restore(self):
        shutil.rmtree(self.toy.folder)
        shutil.copytree(self.copy, self.toy.folder)

    def assert_nothing_torn(self):
        found = {path: data for path, data in self.toy.contents().items() if not path.endswith(".bi100-new")}
        for path in {*found, *self.old, *self.new}:
            assert found.get(path) in (self.old.get(path), self.new.get(path)), path


@pytest.fixture
def change(tmp_path):
    return Change(tmp_path)


def test_sigkill_at_every_write_step(change):
    outcomes = []
    for number in itertools.count():
        change.restore()
        status = wait(fork(signal_at(step_number(number)), change.run))
        if status == DONE:
            break
        assert status == KILLED
        change.assert_nothing_torn()
        change.toy.patcher.apply(KEEP)
        outcomes.append([change.old, change.new].index(change.toy.contents()))
        if outcomes[-1]:
            change.toy.revert()
            assert change.toy.contents() == release("1.0", FILES)
    assert outcomes == sorted(outcomes) and outcomes.count(0) > 30 and outcomes.count(1) > 1


def test_sigkill_in_a_first_run_is_not_taken_for_a_lost_manifest(tmp_path):
    for number in itertools.count():
        toy = Toy(tmp_path / str(number))
        toy.add("limit", set_limit(2))
        if wait(fork(signal_at(step_number(number, {"os.rename"})), toy.apply)) == DONE:
            break
        assert toy.apply() == {"limit": "applied"}
    assert number > 4


def test_sigkill_at_every_write_step_of_the_recovery(change):
    assert wait(fork(signal_at(the_commit), change.run)) == KILLED
    assert change.toy.contents() == change.new
    change.save()
    for number in itertools.count():
        change.restore()
        status = wait(fork(signal_at(step_number(number)), change.recover))
        change.assert_nothing_torn()
        change.recover()
        assert change.toy.contents() == change.old
        if status != KILLED:
            break
    assert status == DONE and number > 20
    change.run()
    assert change.toy.contents() == change.new


def test_sigkill_during_a_wheel_upgrade_can_be_planned_and_resumed(tmp_path):
    change = Change(tmp_path, wheel=True)
    expected = change.toy.patcher.plan(change.selection)
    for number in itertools.count():
        change.restore()
        if wait(fork(signal_at(step_number(number, RENAMES, "/site/")), change.run)) == DONE:
            break
        plan = change.toy.patcher.plan(change.selection)
        assert plan.interrupted and plan.summary() == expected.summary()
        change.run()
        assert change.toy.contents() == change.new
    assert number > 10


@pytest.mark.parametrize("limit", [0, 200, 1000, 9000])
def test_disk_full(change, limit):
    state = contents(change.toy.state)
    assert wait(fork(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)), change.run)) == REFUSED
    assert (change.toy.contents(), contents(change.toy.state)) == (change.old, state)
    change.run()
    assert change.toy.contents() == change.new


@pytest.mark.parametrize("victim", ["journal.json", "large.txt", "manifest.json"])
def test_disk_fills_up_in_mid_transaction_and_stays_full(change, victim):
    def fill(event, arguments):
        if event == "open" and f".{victim}." in str(arguments[0]):
            resource.setrlimit(resource.RLIMIT_FSIZE, (5, 5))

    assert wait(fork(lambda: sys.addaudithook(fill), change.run)) != DONE
    change.assert_nothing_torn()
    change.toy.patcher.apply(KEEP)
    assert change.toy.contents() == change.old


def obey_file_modes():
    """Give up CAP_DAC_OVERRIDE, with which root writes anywhere."""
    libc, header, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    sets[0] &= ~2
    assert libc.capset(header, sets) == 0


@pytest.mark.parametrize("folder", ["site/vllm", "site/vllm/old", "state"])
def test_read_only_tree(change, folder):
    (change.toy.folder / folder).chmod(0o555)
    assert wait(fork(obey_file_modes, lambda: change.toy.patcher.plan(change.selection))) == REFUSED
    assert wait(fork(obey_file_modes, lambda: change.toy.patcher.plan(KEEP))) == DONE
    assert wait(fork(obey_file_modes, change.run)) == REFUSED
    assert change.toy.contents() == change.old
    assert not change.toy.patcher.plan(KEEP).interrupted
    (change.toy.folder / folder).chmod(0o755)


def test_two_runs_at_once_take_turns(change):
    toy = change.toy
    first = fork(signal_at(the_commit, signal.SIGSTOP), change.run)
    assert os.WIFSTOPPED(os.waitpid(first, os.WUNTRACED)[1])
    toy.add("new", set_limit(7))
    (patch,) = toy.selection().patches
    other = Selection([replace(patch, name="other", source={**patch.source, "name": "other"})], families=())
    second = fork(lambda: toy.patcher.apply(other))
    try:
        while f" {second} " not in Path("/proc/locks").read_text():
            assert os.waitpid(second, os.WNOHANG) == (0, 0), "the second run didn't wait"
            time.sleep(0.01)
    finally:
        os.kill(first, signal.SIGCONT)
    assert (wait(first), wait(second)) == (DONE, DONE)
    assert toy.contents() == {**change.new, CORE: FILES[CORE].replace(b"= 1", b"= 7")}
    toy.revert()
    assert toy.contents() == release("1.0", FILES)
