"""Which kernel a probe chooses. The kernels really run, but a stand-in for the clock says how long each took."""

import random
from itertools import cycle

import pytest
import torch

PAGED = "attention/ops/paged_attn.py"
CLASSES = ("long", "cold", "short", "many")
# A site's own functions, whose bits depend on a variable, as those of a native kernel may.
OWN = """
import os
from vllm.bi100_prefill import batch as _types
from vllm.bi100_prefill.kernels import decode_safe as _decode_safe, safe as _safe

def _rounded_otherwise(output):
    return output * float(os.environ.get("SITE_FACTOR", "1.001"))

def _prefix(query, key, value, cache_type, *rest):
    lengths = _types.Lengths.fetch(*rest[3:6])
    output = _rounded_otherwise(_safe.run(_types.Batch(query, key, value, *rest[:6], lengths)))
    return output * 1.001 if "SITE_DRIFTS" in os.environ and len(query) < 16 else output

def _decode(query, key_cache, value_cache, tables, lengths, longest, cache_type, heads, scale, *rest):
    step = _types.DecodeStep(query, key_cache, value_cache, tables, lengths, lengths.tolist(), heads, scale)
    return _rounded_otherwise(_decode_safe.run(step))

PagedAttention.forward_prefix = staticmethod(_prefix)
PagedAttention.forward_decode = staticmethod(_decode)
"""


class Node:
    """Runs probes as a node does. `ms` has each kernel's time, or an iterator of its times."""

    def __init__(self, engine):
        self.engine = engine
        self.served = []

    def probe(self, ms, module="probe", **request):
        engine = self.engine
        self.timed = []

        def time(trial, batch):
            self.timed.append(trial.kernel.name)
            found = ms.get(f"{trial.kernel.name} {batch.shape_class}", ms[trial.kernel.name])
            return found if isinstance(found, int | float) else next(found)

        engine.trial.Trial.time = time
        engine.trial.SLOW_MS[engine.device.type] = 1e9
        request = {"known": engine.known(), "served": self.served} | request
        *events, self.done = engine.probe_events(module, {"dtype": "float32"}, **request)
        self.verdicts = {event["kernel"]: event for event in events if event["event"] == "verdict"}
        self.served = list(self.verdicts.values())
        self.contest = self.served[0]["contest"]
        return {name: ranking[0] for name, ranking in self.contest["rankings"].items()}


def everywhere(kernel):
    return dict.fromkeys(CLASSES, kernel)


@pytest.fixture
def node(unpatched):
    with (unpatched.site / "vllm" / PAGED).open("a") as file:
        file.write(OWN)
    unpatched.patch(bi100_prefill_kernels=["safe", "site"], bi100_decode_limit=40)
    return Node(unpatched)


@pytest.fixture
def ours(engine):
    engine.settings.KERNELS = ["safe", "fused"]
    return Node(engine)


@pytest.mark.parametrize(
    ("holder", "challenger", "wins"),
    [
        ([10], [8], True),
        ([10], [8.1], False),
        ([10], [3, 9, 9, 9, 9, 9, 9, 9], False),  # one quick launch in eight is luck
        ([40, 40, 40, 40, 9], [8], False),  # so are four slow ones of the holder
        ([10, 30, 50], [40, 5, 25], True),  # both are disturbed, and the challenger is twice as fast
    ],
)
def test_a_challenger_must_win_by_the_margin_beyond_the_noise(engine, holder, challenger, wins):
    turns = engine.contest.take_turns(cycle(holder).__next__, cycle(challenger).__next__)
    assert turns.challenger_wins == wins


@pytest.mark.parametrize(("speed", "least", "most"), [(1, 0, 10), (2, 950, 1000)])
def test_heavy_noise_seldom_decides_a_duel(engine, speed, least, most):
    """Half of all launches are held up, by as much as three times their length."""
    chance = random.Random(0)

    def clock(ms):
        return lambda: ms * (1 + chance.choice([0, 3]) * chance.random())

    wins = sum(engine.contest.take_turns(clock(10), clock(10 / speed)).challenger_wins for _ in range(1000))
    assert least <= wins <= most


@pytest.mark.parametrize(("safe_ms", "winner"), [(3.3, "site"), (3.1, "safe")])
def test_on_a_first_rollout_the_sites_kernel_must_be_beaten(node, safe_ms, winner):
    assert node.probe({"site": 4, "safe": safe_ms}) == everywhere(winner)
    assert node.timed[-4:] == ["site", "safe", "site", "safe"]
    changed = [{"shape_class": name, "old": "site", "new": "safe"} for name in CLASSES]
    assert node.done["changes"] == (changed if winner == "safe" else [])
    beginning = "safe is faster: 3.1 ms" if winner == "safe" else "site stays: 4 ms against 3.3 ms"
    assert node.done["reason"].startswith(beginning)
    node.engine.forward(node.engine.make(dtype=torch.float32))
    assert node.engine.evidence()["calls"] == {winner: 1}


@pytest.mark.parametrize("module", ["probe", "decode_probe"])
def test_while_no_kernel_changes_no_time_changes_the_choice(node, module):
    first = node.probe({"site": 4, "safe": 4, "decode_site": 4, "decode_safe": 4}, module)
    node.engine.edit(PAGED, "def swap_blocks(", "def swap_the_blocks(")
    node.engine.restart()
    assert node.probe({"site": 9, "safe": 1, "decode_site": 9, "decode_safe": 1}, module) == first
    assert set(first.values()) <= {"site", "decode_site"} and node.done["changes"] == []


@pytest.mark.parametrize("change", ["its source", "a variable", "our source"])
@pytest.mark.parametrize(("site_ms", "winner"), [(3.5, "safe"), (2, "site")])
def test_a_changed_kernel_gets_a_rematch_that_favours_the_one_that_serves(node, monkeypatch, change, site_ms, winner):
    assert node.probe({"site": 9, "safe": 4}) == everywhere("safe")
    if change == "its source":
        node.engine.edit(PAGED, "    return output * float(", "    return 1 * output * float(")
    elif change == "a variable":
        monkeypatch.setenv("SITE_FACTOR", "1.002")
    else:
        node.engine.edit("bi100_prefill/kernels/safe.py", "import torch", "import torch  # changed")
    node.engine.restart()
    assert node.probe({"site": site_ms, "safe": 4}) == everywhere(winner)


def test_a_kernel_that_turns_wrong_loses_its_place(node, monkeypatch):
    assert node.probe({"site": 1, "safe": 4}) == everywhere("site")
    monkeypatch.setenv("SITE_FACTOR", "2")
    assert node.probe({"site": 1, "safe": 4}) == everywhere("safe")
    assert len(node.done["changes"]) == len(CLASSES)


def test_a_node_follows_the_contest_of_one_that_is_set_up_alike(node, monkeypatch):
    node.probe({"site": 4, "safe": 2})
    fleet = {"known": {}, "served": [], "contests": [node.contest]}
    assert node.probe({"site": 1, "safe": 4}, **fleet) == everywhere("safe")
    monkeypatch.setenv("SITE_FACTOR", "1.002")
    assert node.probe({"site": 1, "safe": 4}, **fleet) == everywhere("site")


def test_the_kernel_that_an_earlier_release_chose_by_its_timing_is_the_one_to_beat(node):
    def stored(kernel, ms):
        return {"kernel": kernel, "verdict": "ok", "timings": dict.fromkeys(CLASSES, ms)}

    assert node.probe({"site": 3.5, "safe": 4}, served=[stored("safe", 3), stored("site", 4)]) == everywhere("safe")
    assert node.done["changes"] == []


def test_only_kernels_with_the_same_bits_share_the_classes(node):
    assert node.probe({"site": 4, "safe": 4, "safe many": 1}) == everywhere("site")


def test_ours_have_the_same_bits_and_so_share_the_classes(ours):
    assert ours.probe({"safe": 4, "fused": 2, "fused many": 9}) == everywhere("fused") | {"many": "safe"}


def test_a_sites_kernel_that_is_the_same_cold_and_cached_never_loses_to_one_that_is_not(node):
    real = node.engine.kernel("safe").run
    vars(node.engine.catalog.SAFE)["run"] = lambda batch: real(batch) * (1 + 1e-5 * len(batch.query))
    assert node.probe({"site": 9, "safe": 1}) == everywhere("site")
    assert "safe is left out, since a cached prompt changes its output" in node.done["reason"]


def test_a_sites_kernel_that_is_not_stays_until_it_is_beaten(node, monkeypatch):
    monkeypatch.setenv("SITE_DRIFTS", "1")
    assert node.probe({"site": 4, "safe": 4}) == everywhere("site")
    assert "a cached prompt changes its output" in node.verdicts["site"]["reason"]


def test_a_duel_launches_no_kernel_without_consent(ours):
    ours.engine.probe.identify = lambda device: ours.engine.card.Card("BI-V100", "3.2.1")
    ours.probe({"safe": 4, "fused": 4}, risky=True)
    assert ours.probe({"safe": 4, "fused": 1}) == everywhere("safe")
    assert ours.timed == []
