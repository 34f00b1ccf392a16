"""Random sequences of all jobs, with limits, shared installs, failures, kills and lost report folders.

The fleet itself checks at every step that the floor holds, that no node has traffic on a release that didn't pass on
it, and that no file changes under a server. Here, exit status 0 must mean that the fleet is as asked.
"""

import os
import random

import pytest

from tests.support.simulated_fleet import DIES_AT_WORK, FAILS_PROMPTS, FOUND, WONT_START, WRONG

SEEDS = range(int(os.environ.get("BI100_SEEDS", 16)))
LAYOUTS = (("a", "b", "c"), ("ab", "c"), ("a", "b"))
JOBS = (
    "site",
    "site",
    "site",
    "rollback",
    "restart",
    "maintenance",
    "return",
    "return",
    "uninstall",
    "compare",
    "compare",
)
TROUBLES = ("none", "none", "none", "bad release", "bad release", "stuck drain", "kill", "kill", "crash", "off")


class Story:
    def __init__(self, simulate, seed):
        self.chance = chance = random.Random(seed)
        self.found = chance.choice([FOUND, FOUND, FOUND, None])
        balancer = chance.choice(["haproxy", "haproxy", "hooks"])
        self.fleet = simulate(*chance.choice(LAYOUTS), balancer=balancer, serving=bool(self.found))
        self.settings = {"bi100_min_serving": chance.choice([0, 1, 1]), "bi100_waves": [1, chance.choice([1, 2])]}
        if balancer == "haproxy" and chance.random() < 0.4:
            self.settings |= {"bi100_soak": 0.001, "bi100_canary_weights": [10]}
        self.names = "".join(self.fleet.hosts)
        self.releases = (f"{number // 2}{'calm' * (number % 2)}" for number in range(4, 99))
        self.told = []
        self.edit_inventory()

    def edit_inventory(self):
        self.wanted = next(self.releases)
        self.fleet.want(self.wanted)

    def play(self, job, limit, **options):
        playbook = "maintenance" if job == "return" else job
        asked = {"bi100_maintenance": job != "return", "bi100_maintenance_reason": "a new fan"}
        return self.fleet.play(playbook, limit, **{**self.settings, **asked, **options})

    def step(self):
        fleet, chance = self.fleet, self.chance
        job = chance.choice(JOBS) if self.told else "site"
        some = "".join(sorted(chance.sample(self.names, chance.randint(1, len(self.names) - 1))))
        limit = some if job == "maintenance" or (self.told and chance.random() < 0.3) else self.names
        limit = chance.choice(limit) if job == "compare" else limit
        if job in ("site", "return", "compare") and chance.random() < 0.6:
            self.edit_inventory()
        if chance.random() < 0.3:
            fleet.lose_reports()
        trouble, victim = chance.choice(TROUBLES), chance.choice(limit)
        options = self.make_trouble(trouble, victim)
        self.told.append(f"{job} {limit} wanting {self.wanted}: {trouble} {victim} {options} {fleet.faults}")
        absent, before, kept = self.absent(), fleet.pids(), self.kept_releases()
        run = self.play(job, limit, **options)
        self.told.append(f"    {run.report and (run.outcomes, run.said)} {fleet.serves()} {fleet.balancer.states}")
        fleet.faults.clear()
        fleet.stuck.clear()
        fleet.switched_off.clear()
        if job != "return":
            assert not absent & fleet.with_traffic()
        if job == "compare":
            assert all(self.kept_releases()[name] == releases for name, releases in kept.items() if releases)
        if run.passed:
            self.check_as_asked(job, set(limit), absent, before)

    def make_trouble(self, trouble, victim):
        fleet = self.fleet
        if trouble == "bad release":
            release = self.chance.choice([self.wanted, self.wanted, fleet.serves()[victim]])
            fleet.spoil(victim, release, self.chance.choice([WONT_START, WRONG, FAILS_PROMPTS, DIES_AT_WORK]))
        if trouble == "stuck drain":
            fleet.stuck.add(victim)
        if trouble == "crash":
            fleet.crash(victim)
        if trouble == "off":
            fleet.switched_off.add(victim)
        return {"kill_after": self.chance.randint(3, 110)} if trouble == "kill" else {}

    def absent(self):
        return {name for name in self.names if self.fleet.progress(name).get("maintenance")}

    def kept_releases(self):
        return {name: self.fleet.kept_releases(name) for name in self.names}

    def check_as_asked(self, job, limit, absent, pids_before):
        fleet = self.fleet
        serves, with_traffic = fleet.serves(), fleet.with_traffic()
        for name in limit & absent if job == "return" else limit - absent:
            if job == "maintenance":
                assert (serves[name], fleet.balancer.states[name], name in self.absent()) == (None, "maint", True)
                continue
            assert fleet.balancer.states[name] == "ready" and not fleet.progress(name).get("step")
            if job in ("site", "return"):
                assert (serves[name], name in with_traffic) == (self.wanted, True)
            if job == "restart" and serves[name]:
                assert fleet.pids()[name] != pids_before[name]
            if job == "compare":
                assert [release for release, _ in fleet.measured[-3:]] == [serves[name], self.wanted, serves[name]]
            if job == "uninstall":
                assert serves[name] in (FOUND, None) and not fleet.progress(name)
        if job == "rollback":
            pids = fleet.pids()
            self.play(job, "".join(limit))
            assert fleet.pids() == pids, "a second rollback changed something"

    def end(self):
        """Whatever happened, the usual commands set the fleet right, with no report folder to go by."""
        self.fleet.lose_reports()
        for job in ("site", "return", "site"):
            run = self.play(job, self.names, bi100_min_serving=0)
        assert run.passed, run.said
        assert (set(self.fleet.serves().values()), self.fleet.with_traffic()) == ({self.wanted}, set(self.names))
        assert set(self.fleet.balancer.weights.values()) == {1}
        assert not list(self.fleet.folder.glob("*/state/**/holder.json"))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_fleet_stays_safe_and_exit_status_0_means_as_asked(simulate, seed):
    story = Story(simulate, seed)
    try:
        for _ in range(8):
            story.step()
        story.end()
    except AssertionError as error:
        error.add_note("\n".join([str(story.settings), *story.told]))
        raise
