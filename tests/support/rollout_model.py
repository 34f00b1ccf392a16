"""What an operator means by a sequence of rollouts and rollbacks, on nodes that go one at a time."""

import random
from dataclasses import dataclass, replace

FOUND = ""  # the release of a node that no rollout has changed


@dataclass(frozen=True)
class Command:
    limit: tuple
    wants: dict = None  # each node's release for site.yml. None is rollback.yml
    fails: str = ""  # the node on which the release is bad
    killed: str = ""  # the node at which the controller dies
    after: int = 0  # how many of that node's steps pass first
    again: bool = False  # it repeats the command before it, which didn't finish


class Model:
    def __init__(self, names):
        self.good = dict.fromkeys(names, FOUND)
        self.rollouts = []  # for each, what the nodes that it changed served before
        self.half, self.touched = set(), set()
        self.open = {}  # for a node that a rollout left half way, that rollout

    def serves(self):
        return {name: release for name, release in self.good.items() if name not in self.half}

    def run(self, command):
        """Returns whether the run succeeds."""
        if command.wants is None:
            if not self.touched.intersection(command.limit):
                return False
            last = next((each for each in reversed(self.rollouts) if each.keys() & set(command.limit)), {})
            wants, rollout = {name: last.get(name, self.good[name]) for name in command.limit}, {}
            self.open = {name: each for name, each in self.open.items() if name not in command.limit}
        else:
            self.rollouts += [] if command.again else [{}]
            wants, rollout = command.wants, self.rollouts[-1]
            for name in self.open.keys() & set(command.limit):
                rollout[name], self.open[name] = self.open[name].pop(name), rollout
        pending = [name for name in command.limit if name in self.half or wants[name] != self.good[name]]
        self.touched.update(pending)
        for name in sorted(pending, key=lambda name: name not in self.half):
            rollout[name] = self.good[name]
            if name == command.killed:
                self.half.add(name)
                self.open.update({name: rollout} if command.wants else {})
                return False
            if name == command.fails and wants[name] == self.good[name]:  # it has nothing else to go back to
                self.open[name] = rollout
                return False
            self.half.discard(name)
            self.open.pop(name, None)
            if name == command.fails or wants[name] == self.good[name]:
                del rollout[name]
            if name == command.fails:
                return False
            self.good[name] = wants[name]
        return True


def commands(seed, model, length):
    """Random ones. Each is drawn after the model has run the one before."""
    chance, names = random.Random(seed), list(model.good)
    inventory, last = dict.fromkeys(names, "r0"), None
    for number in range(length):
        some = tuple(sorted(chance.sample(names, chance.randint(1, len(names) - 1))))
        limit = chance.choice([tuple(names), tuple(names), some])
        fault = chance.choice([{}, {}, {"killed": chance.choice(limit), "after": chance.randint(1, 4)}])
        if last and any(name in model.half or last.wants[name] != model.good[name] for name in last.limit):
            command = replace(last, fails="", killed="", again=True) if chance.random() < 0.5 else None
        else:
            command = None
        if not command and chance.random() < 0.4:
            command = Command(limit, **fault)
        elif not command:  # a new release for all, or by a variable of their own for some
            edited = chance.choice([names, chance.sample(limit, 1)])
            inventory = {
                name: f"r{number + 1}" if name in edited else model.good[name] or f"r{number + 1}" for name in names
            }
            command = Command(limit, inventory, **(fault or chance.choice([{}, {"fails": chance.choice(limit)}])))
        yield command
        last = command if command.wants else None
