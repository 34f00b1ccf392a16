"""bi100_timer. There is no card, so torch.cuda's synchronisation is replaced by a line of output."""

import re

import pytest

SCRIPT = """
    import time, torch
    from vllm.bi100_profile import bi100_timer

    capturing = False
    torch.cuda.is_available = torch.cuda.is_initialized = lambda: True
    torch.cuda.is_current_stream_capturing = lambda: capturing
    torch.cuda.synchronize = lambda: print("sync")

    for name, capturing in [("a.write", False), ("a.prefill", False), ("b.prefill", False), ("a.write", True)]:
        with bi100_timer(name):
            print("work")
            time.sleep(0.002)
"""


def timed(name):
    return ["sync", "work", "sync", name]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"BI100_PROFILE_FILTER": "*"}, ["work"] * 4),
        ({"BI100_PROFILE": "1"}, [*timed("a.write"), *timed("a.prefill"), *timed("b.prefill"), "work"]),
        (
            {"BI100_PROFILE": "1", "BI100_PROFILE_FILTER": "*.write, b.*,"},
            [*timed("a.write"), "work", *timed("b.prefill"), "work"],
        ),
    ],
    ids=["off", "on", "filtered"],
)
def test_synchronises_and_logs_only_when_asked(site, variables, expected):
    site.patch("attention_timers")
    events = []
    for line in site.run(SCRIPT, **variables).stdout.splitlines():
        if logged := re.search(r"\[BI100_PROFILE\] (\S+) (\d+\.\d{3}) ms$", line):
            assert float(logged[2]) >= 2
        events.append(logged[1] if logged else line)
    assert events == expected
