"""Which files of `bi100_report_dir` a run may replace or remove."""

import json

import pytest
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import folder, history, report, stored

from tests.support import reports

RUNS = [f"2026010{day}T000000Z-00af" for day in range(1, 5)]
OTHERS = {"latest.json", "audit.html", "hung.json", "2026-notes.json", f"{RUNS[0]}.json.bak", f"{RUNS[0]}.tar.gz"}


def of(run):
    return {**reports.kept(), "run": run}


def read(path, name):
    return json.loads((path / f"{name}.json").read_text())


@pytest.mark.parametrize(("keep", "left"), [(0, [1]), (1, [1]), (2, [1, 3]), (9, [0, 1, 2, 3])])
def test_pruning_leaves_the_current_run_the_newest_and_every_other_file(tmp_path, keep, left):
    for name in (*OTHERS, *(f"{run}.{suffix}" for run in RUNS for suffix in ("json", "html"))):
        (tmp_path / name).touch()
    folder.prune(tmp_path, keep, RUNS[1])
    kept = {f"{RUNS[at]}.{suffix}" for at in left for suffix in ("json", "html")}
    assert {path.name for path in tmp_path.iterdir()} == OTHERS | kept


def test_a_draft_never_replaces_the_last_report(tmp_path):
    draft = folder.Draft(tmp_path, RUNS[0])
    assert draft.write(report.in_progress(of(RUNS[0])))
    assert read(tmp_path, "latest")["in_progress"]
    folder.write(of(RUNS[0]), tmp_path)
    assert not draft.write(report.interrupted(of(RUNS[0])))
    assert read(tmp_path, "latest") == read(tmp_path, RUNS[0]) == of(RUNS[0])


def test_a_draft_leaves_the_latest_to_a_later_run_and_outlives_its_pruning(tmp_path):
    draft = folder.Draft(tmp_path, RUNS[0])
    draft.write(report.in_progress(of(RUNS[0])))
    folder.write(of(RUNS[1]), tmp_path)
    folder.prune(tmp_path, 1, RUNS[1])
    for state in (report.in_progress(of(RUNS[0])), report.interrupted(of(RUNS[0]))):
        assert draft.write(state)
        assert (read(tmp_path, RUNS[0]), read(tmp_path, "latest")) == (state, of(RUNS[1]))


def test_every_reader_passes_over_a_report_that_is_damaged_or_too_new(tmp_path):
    folder.write(of(RUNS[0]), tmp_path)
    spoilt = ('{"schema": 2, "nodes"', '{"schema": 2, "nodes": {"node1": {"wave": 1}}}', '{"schema": 99}')
    for run, text in zip(RUNS[1:], spoilt, strict=True):
        (tmp_path / f"{run}.json").write_text(text)
    assert stored.last_run_on(tmp_path, "node1")["run"] == RUNS[0]
    assert stored.changed_since(tmp_path, 0, ["node1"]) == ["node1"]
    built = history.build(tmp_path, {}, limited=False)
    assert ([run["run"] for run in built["runs"]], len(built["notes"])) == (RUNS[:1], 3)
