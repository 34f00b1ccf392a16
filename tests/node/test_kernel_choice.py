"""When the plan says that the kernels may change."""

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._probing.records import ProbeRecord
from ansible_collections.bi100.fleet.plugins.module_utils._steps.kernel_changes import why_kernels_may_change

GROUNDS = dict.fromkeys(("code", "engine", "shapes", "consent", "site"), "before")


def probed(grounds=GROUNDS, **fields):
    verdict = {"fingerprint": "ab", "verdict": "ok", **fields}
    return ProbeRecord("key", {"prefill_dispatch": {"kernels": [verdict]}}, grounds=grounds)


@pytest.mark.parametrize(
    ("last", "changed", "words"),
    [
        (probed(), None, None),
        (probed(), "site", None),
        (probed(site=True), "site", "your own kernel"),
        (probed(), "code", "code or settings"),
        (probed(), "shapes", "shapes or limits"),
        (probed(cause="out_of_time"), None, "ran out of time"),
        (probed(grounds=None), None, "code or settings"),  # by an earlier release
        (ProbeRecord(), None, "none has been probed"),
    ],
)
def test_only_what_can_cause_a_new_contest_is_named(last, changed, words):
    causes = why_kernels_may_change(last, {**GROUNDS, changed: "after"})
    assert [words in cause for cause in causes] == ([True] if words else [])
