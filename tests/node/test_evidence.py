"""What the workers' records and the server's log show."""

import json
import os
import queue
import subprocess
import sys
import threading

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import logs, procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._gate import evidence, watch, weights
from ansible_collections.bi100.fleet.plugins.module_utils._gate.evidence import Evidence
from ansible_collections.bi100.fleet.plugins.module_utils._probing.verdicts import Runtime


def record(rank=0, cached=5, **more):
    fields = {"world_size": 1, "generation": "g", "path": "triton", "kernel": "k", "reason": "ok"}
    return {**fields, "rank": rank, "cached_calls": {"k": cached}, **more}


@pytest.mark.parametrize(
    ("before", "after", "ranks", "path"),
    [
        ([], [record()], 1, "triton"),
        ([record()], [record()], 1, "unknown"),
        ([], [record()], 2, "unknown"),
        ([], [record(world_size=2)], 1, "unknown"),
        ([], [record(generation="older")], 1, "unknown"),
        ([], [record(), record(1, path="fallback")], 2, "mixed"),
    ],
)
def test_the_path_needs_fresh_evidence_from_every_rank(before, after, ranks, path):
    before, after = ([Evidence.load(each) for each in records] for records in (before, after))
    assert evidence.prefill(before, after, ranks, "g").path == path


@pytest.mark.parametrize(
    ("earlier", "boot", "count"), [(0, procs.boot_id(), 1), (1, procs.boot_id(), 0), (0, "old", 0)]
)
def test_evidence_of_an_earlier_boot_or_a_reused_process_id_is_ignored(tmp_path, earlier, boot, count):
    me = procs.find(os.getpid())
    (tmp_path / "evidence").mkdir()
    (tmp_path / f"evidence/{me.pid}-{me.start - earlier}.json").write_text(json.dumps(record(boot_id=boot)))
    assert len(Runtime(tmp_path).evidence([me])) == count


def test_decode_is_reported_for_each_rank():
    decode = {"path": "fallback", "kernel": "decode_safe", "reason": "r", "calls": {"decode_safe": 2}, "limit": 9}
    ranks = [Evidence.load(record(rank, decode={**decode, "path": path})) for rank, path in enumerate(["triton", "x"])]
    shown = evidence.decode(ranks).dump()
    assert (shown["path"], [(each["rank"], each["calls"]) for each in shown["ranks"]]) == (
        "mixed",
        [(0, decode["calls"]), (1, decode["calls"])],
    )
    assert evidence.decode([Evidence.load(record())]).path == "unknown"


PREFIX = "(VllmWorkerProcess pid=77) ERROR 12-26 08:00:01 multiproc_worker_utils.py:231] "
WORKER = [
    "Exception in worker VllmWorkerProcess while processing method start_worker_execution_loop: no, Traceback:",
    '  File "paged_attn.py", line 1, in forward_decode',
    "TypeError: no",
    "",
]
LOG = "INFO before\n" + "".join(f"{PREFIX}{line}\n" for line in WORKER) + "INFO after\n" * 50


def test_a_worker_that_raises_ends_the_wait_and_its_traceback_is_found(monkeypatch):
    monkeypatch.setattr(watch, "_POLL_S", 0.01)
    released = threading.Event()
    with pytest.raises(Failure, match="A worker failed"):
        watch.run_watched(released.wait, [], lambda: LOG)
    released.set()
    assert watch.traceback_in(LOG).splitlines() == [PREFIX + WORKER[0], *WORKER[1:3]]


@pytest.mark.parametrize(("word", "fails"), [("multiprocessing.spawn", True), ("a compiler", False)])
def test_only_a_workers_death_ends_the_wait(word, fails):
    with subprocess.Popen([sys.executable, "-c", "print(flush=True); input()", word], stdin=-1, stdout=-1) as child:
        child.stdout.readline()
        arguments = (lambda: child.communicate(b"\n"), [procs.find(child.pid)], str)
        if fails:
            with pytest.raises(Failure, match=f"{child.pid} died"):
                watch.run_watched(*arguments)
        else:
            watch.run_watched(*arguments)


def test_a_failure_is_seen_even_if_the_work_ends_before_the_first_look(monkeypatch):
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (start(thread), thread.join()))
    with pytest.raises(Failure, match="A worker failed"):
        watch.run_watched(lambda: None, [], lambda: LOG)


def test_a_failure_is_seen_even_if_the_work_ends_during_a_look(monkeypatch):
    monkeypatch.setattr(watch, "_POLL_S", 0.01)
    threads, released = queue.Queue(), threading.Event()

    def log():
        if released.is_set():
            return LOG
        released.set()
        threads.get().join()
        return ""

    with pytest.raises(Failure, match="A worker failed"):
        watch.run_watched(lambda: (threads.put(threading.current_thread()), released.wait()), [], log)


def test_the_output_of_a_server_started_by_hand_is_found(tmp_path):
    with (tmp_path / "nohup.out").open("ab", buffering=0) as log:
        log.write(b"earlier")
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log) as child:
            read = watch.own_output(procs.find(child.pid))
            log.write(LOG.encode())
            assert read() == logs.shareable(LOG)


def test_a_models_fingerprint_follows_its_bytes_and_not_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "_WHOLE_BYTES", 1 << 16)

    def read(name, data, extra="README.md"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_bytes(data)
        (tmp_path / name / extra).write_text(name)
        return weights.read(procs.find(os.getpid()), str(tmp_path / name), weights.Weights())

    data = bytes(4 << 20)
    first, copy = read("first", data), read("copy", data)
    tuned = read("tuned", data[: 1 << 20] + b"1" * 40000 + data[(1 << 20) + 40000 :])
    assert [weights.changed(each, first, 0) for each in (copy, tuned, read("config", data, "config.json"))] == [0, 1, 1]
    assert [weights.changed(first, weights.Weights(), first.written + shift) for shift in (-1, 1)] == [True, False]
    assert weights.read(procs.find(os.getpid()), str(tmp_path / "gone"), first) == weights.Weights()
