"""Test and time each prefill kernel on a stopped server's card, and choose those that will serve.

The node runs this as the check of the patch prefill_dispatch. docs/writing-patches.md describes the request on standard
input, and the events that are printed.
"""

from __future__ import annotations

import json
import sys
import time
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch

from . import contest, shapes
from .batch import Geometry
from .card import identify, synchronize
from .catalog import Kernel, candidates, decode_candidates
from .choice import Choice, choose, rivals, ruled_out, without_consent
from .runtime import DIED, FORMAT, Runtime
from .trial import Trial, judge, largest_pairs
from .verdict import Cause, Contest, Verdict

# Without a server there is no model to ask, and only the safe kernel is checked.
STAND_IN_GEOMETRY = Geometry(heads=4, kv_heads=1, head_size=64, dtype=torch.float16, block_size=16)
# A kernel that is this many times slower than another can't win. It isn't tried with other tiles, and gets no duel if
# it is also slow in itself.
HOPELESS = 20


def emit(event: str, **fields: object) -> None:
    """Print one event for the node to read."""
    # The first newline ends any unfinished line that a library has printed.
    print(f"\nBI100 {json.dumps({'event': event, **fields})}", flush=True)


def read_request() -> dict[str, Any]:
    """Return the node's request from standard input. Exit if it has another format."""
    request = json.load(sys.stdin)
    if request.get("format") != FORMAT:
        sys.exit(f"The probe reads format {FORMAT}, and was sent format {request.get('format')}.")
    return request


def geometry_of(model: dict[str, Any]) -> Geometry:
    """Return the geometry of the model that a request describes."""
    return Geometry(
        model["heads"],
        model["kv_heads"],
        model["head_size"],
        getattr(torch, model["dtype"]),
        model["block_size"],
        model.get("kv_cache_dtype") or "auto",
        model.get("sliding_window") or 0,
    )


def limits_of(model: dict[str, Any]) -> shapes.Limits:
    """Return the server's limits from a request, with defaults for those that it lacks."""
    return shapes.Limits(**{name: model[name] for name in shapes.Limits._fields if model.get(name)})


class KernelProbe:
    """Judges the prefill kernels, or those for decode, and settles which of them serve."""

    def __init__(self, request: dict[str, Any], decode: bool = False) -> None:
        model = request["model"]
        self.request = request
        self.geometry = geometry_of(model) if model else STAND_IN_GEOMETRY
        self.limits = limits_of(model or {})
        if decode:
            self.geometry = self.geometry._replace(sliding_window=0)
            self.kernels = decode_candidates(self.geometry)
            self.ladders = shapes.decode_ladders(self.limits)
        else:
            self.kernels = candidates(self.geometry)
            self.ladders = shapes.prefill_ladders(self.limits)
        self.last_resort = self.kernels[0]
        if not model:
            self.kernels = [self.last_resort]
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.card = identify(self.device)
        self.deadline = time.monotonic() + request["budget"]
        self.runtime = Runtime.from_stamp()
        self.verdicts: dict[Kernel, Verdict] = {}
        self.barred: dict[Kernel, Verdict] = {}

    @torch.inference_mode()
    def run(self) -> None:
        """Report a verdict on each kernel, and then the outcome of the whole check."""
        for kernel in self.kernels:
            self._report_verdict(kernel, self.examine(kernel))
        if failure := self.failure():
            emit("done", passed=False, path="fallback", kernel=self.last_resort.name, reason=failure)
        elif not self.request["model"]:
            reason = "not_tried: no vLLM server, so no model to probe for"
            emit("done", passed=True, path="fallback", kernel=self.last_resort.name, reason=reason)
        else:
            self._choose()

    def failure(self) -> str | None:
        """Return why the whole check fails, or None. Only a failure of the last resort fails it."""
        verdict = self.verdicts[self.last_resort]
        if verdict.verdict in ("ok", "not_tried"):
            return None
        return f"{self.last_resort.name}: {verdict}"

    def may_launch(self, kernel: Kernel) -> bool:
        """Return whether the kernel would be launched: it isn't ruled out, and there is no `objection` to it."""
        return not (ruled_out(kernel, self.geometry) or self.objection(kernel))

    def choice(self) -> Choice:
        return choose(self.verdicts, self.barred)

    def subject(self, kernel: Kernel) -> dict[str, Any]:
        """Return the fields that name a kernel in an event."""
        return {
            "fingerprint": kernel.fingerprint(self.geometry, self.card),
            "kernel": kernel.name,
            "family": kernel.family,
            "site": kernel.is_sites,
            "card": self.card.name,
        }

    def trial(self, kernel: Kernel) -> Trial:
        return Trial(kernel, self.geometry, self.device, emit)

    def examine(self, kernel: Kernel, **more: str) -> Verdict:
        """Return the kernel's verdict: a stored one that still holds, or else that of a new trial.

        A kernel in whose first launch a server died is also added to `barred`. `more` has extra fields for the event
        that announces a trial.
        """
        if verdict := ruled_out(kernel, self.geometry):
            return verdict
        subject = self.subject(kernel)
        if self.runtime.died_in(subject["fingerprint"]):
            self.barred[kernel] = DIED
        record = self.request["known"].get(subject["fingerprint"])
        known = Verdict.from_record(record) if record else None
        if known and (kernel in self.barred or not self._is_stale(kernel, known)):
            return self._rescaled(known)
        if untried := self._untried(kernel):
            return self._rescaled(known) if known else untried
        emit("begin", **subject, **more)
        return judge(self.trial(kernel), self.ladders)

    def objection(self, kernel: Kernel) -> str | None:
        """Return why a kernel that the settings allow won't be tried, such as a risk to the card. Else None."""
        untried = self._untried(kernel)
        return untried.reason if untried else None

    def _report_verdict(self, kernel: Kernel, verdict: Verdict) -> None:
        """Keep a kernel's verdict, and report it to the node."""
        self.verdicts[kernel] = verdict
        emit("verdict", **self.subject(kernel), **asdict(verdict))

    def _is_stale(self, kernel: Kernel, known: Verdict) -> bool:
        """Return whether a stored verdict must be replaced although the kernel's fingerprint is the same.

        Ours must be if the server's limits now give other shapes. A site's kernel may depend on variables or libraries
        that no fingerprint covers, so it is always tried again, unless it hung or crashed.
        """
        if kernel.is_sites:
            return known.verdict not in ("hung", "crashed")
        return bool(known.pairs) and known.pairs != largest_pairs(self.ladders)

    def _rescaled(self, known: Verdict) -> Verdict:
        """Return a stored verdict with its timings scaled to today's largest shapes, so that they can be compared."""
        largest = largest_pairs(self.ladders)
        if not known.pairs or known.pairs == largest:
            return known
        timings = {name: ms * largest[name] / known.pairs[name] for name, ms in known.timings.items()}
        return replace(known, timings=timings, launches={}, pairs=largest)

    def _untried(self, kernel: Kernel) -> Verdict | None:
        """Return a `not_tried` verdict if trying the kernel would be risky, useless or too late, and else None."""
        if danger := self._danger(kernel):
            return danger
        if kernel.is_last_resort:
            return None
        if kernel.decodes and not self.limits.decodes_long:
            return Verdict("not_tried", "no sequence of this server can pass bi100_decode_limit")
        if futile := self._futile(kernel):
            return futile
        if time.monotonic() >= self.deadline:
            return Verdict("not_tried", "the probe's time budget is spent", cause=Cause.OUT_OF_TIME)
        return None

    def _danger(self, kernel: Kernel) -> Verdict | None:
        """Return a `not_tried` verdict if launching the kernel might hang the card, and else None.

        It might if a kernel of its family has hung on this model of card, or if it is risky and the operator hasn't
        allowed that.
        """
        hung_here = [known for known in self.request["known"].values() if known["verdict"] == "hung"]
        for hang in (*self.request["hung"], *hung_here):
            if hang.get("card") == self.card.name and hang.get("family") == kernel.family:
                return Verdict("not_tried", f"a {kernel.family} kernel has hung on {self.card.name}")
        return None if self.request["risky"] else without_consent(kernel, self.card)

    def _futile(self, kernel: Kernel) -> Verdict | None:
        """Return a `not_tried` verdict if the same kernel was wrong, crashed or was far too slow with other tiles."""
        for other, verdict in self.verdicts.items():
            if other.module != kernel.module or other == kernel or kernel.is_sites:
                continue
            if verdict.verdict in ("wrong", "crashed"):
                return Verdict("not_tried", f"with other tiles it was judged {verdict.verdict}")
            safe = self.verdicts[self.last_resort].timings
            if verdict.timings and all(ms > HOPELESS * safe.get(name, ms) for name, ms in verdict.timings.items()):
                reason = f"with other tiles it is over {HOPELESS} times slower than the safe kernel"
                return Verdict("not_tried", reason, cause=Cause.HOPELESS)
        return None

    def _choose(self) -> None:
        """Hold the contest or reuse one, and report the winners, with the classes whose kernel changes.

        The contest is stored in the last resort's verdict. Every rank of the server reads it there, and so chooses the
        same.
        """
        serving = self._serving_so_far()
        self._report_verdict(self.last_resort, replace(self.verdicts[self.last_resort], contest=self._contest(serving)))
        choice = self.choice()
        winners = {shape_class: ranking[0].name for shape_class, ranking in choice.rankings.items()}
        changes = [
            {"shape_class": shape_class, "old": serving[shape_class], "new": winner}
            for shape_class, winner in winners.items()
            if serving.get(shape_class, winner) != winner
        ]
        emit("done", passed=True, **choice.summary(), changes=changes)

    def _serving_so_far(self) -> dict[str, str]:
        """Return, by class of shape, the name of the kernel that has served until now.

        That is the winner of the node's last probe, or the site's own kernel if no probe has judged that yet.
        """
        served = {record["kernel"]: Verdict.from_record(record) for record in self.request.get("served", ())}
        last = served.get(self.last_resort.name)
        if last and last.contest:
            return {shape_class: ranking[0] for shape_class, ranking in last.contest.rankings.items()}
        sites = [kernel for kernel in self.kernels if kernel.is_sites and not kernel.obstacle(self.geometry)]
        if sites and sites[0].name not in served:
            return dict.fromkeys(self.ladders, sites[0].name)
        if not last:
            return {}
        # The verdicts are from an earlier release of the collection, which held no contest and ran the kernel with the
        # lowest timing.
        verdicts = {kernel: served[kernel.name] for kernel in self.kernels if kernel.name in served}
        return {shape_class: ranking[0].name for shape_class, ranking in choose(verdicts, {}).rankings.items()}

    def _contest(self, serving: dict[str, str]) -> Contest:
        """Return a stored contest that still holds for these kernels, or else hold a new one."""
        verdicts = self.verdicts | self.barred
        allowed = rivals(verdicts, self.barred)
        identities = {kernel: kernel.identity(self.geometry, self.card) for kernel in self.kernels}
        entrants = contest.entrants(identities, verdicts, (self.ladders, self.request["risky"]))
        earlier = [Contest.from_record(record) for record in self.request.get("contests", ())]
        for candidate in (*earlier, verdicts[self.last_resort].contest):
            if candidate and contest.still_holds(candidate, entrants, verdicts, allowed):
                return candidate
        return contest.Referee(verdicts, allowed, serving, self._duel).hold_contest(entrants)

    def _duel(self, holder: Kernel, challenger: Kernel, shape_class: str) -> contest.Turns | None:
        """Time two kernels alternately, on the largest shape of the class that both reached in their trials.

        Return None, so that the holder stays, if a launch would be risky, the challenger is far too slow, or either
        raises.
        """
        if self._danger(holder) or self._danger(challenger):
            return None
        holder_ms = self.verdicts[holder].launches.get(shape_class, ())
        challenger_ms = self.verdicts[challenger].launches.get(shape_class, ())
        if not challenger_ms:
            return None
        rung = max(0, min(len(holder_ms), len(challenger_ms)) - 1)  # the shape's index in its ladder
        holder_trial = self.trial(holder)
        challenger_trial = self.trial(challenger)
        if holder_ms and challenger_ms[rung] > max(challenger_trial.slow_ms, HOPELESS * holder_ms[rung]):
            return None

        # If this process dies or hangs, the node blames the kernel that the last `begin` event named. So name the
        # likelier culprit of the two.
        suspect = max(challenger, holder, key=_suspicion)
        emit("begin", **self.subject(suspect))
        try:
            batch = challenger_trial.make(self.ladders[shape_class][rung])
            holder_trial.first_launch(batch)
            challenger_trial.first_launch(batch)
            turns = contest.take_turns(partial(holder_trial.time, batch), partial(challenger_trial.time, batch))
        except Exception:  # such as a lack of memory. Both have passed their trials, so the holder stays
            synchronize(self.device)  # raises a device fault again
            turns = None
        # Repeating its verdict tells the node that the suspect has come through.
        self._report_verdict(suspect, self.verdicts[suspect])
        return turns


def _suspicion(kernel: Kernel) -> tuple[int, bool, bool]:
    """Return a key that sorts last the kernel that is likeliest to have caused a crash or a hang."""
    return kernel.risk, kernel.is_sites, not kernel.is_last_resort


def main() -> None:
    KernelProbe(read_request()).run()


if __name__ == "__main__":
    main()
