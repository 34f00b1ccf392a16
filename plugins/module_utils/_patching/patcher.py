"""Bring every install that an interpreter imports to a selection of patches, in one transaction."""

from __future__ import annotations

import functools
import json
import os
import time
from dataclasses import dataclass, field, replace
from typing import Any, Collection, Iterable, Mapping, Sequence

from .._base import disk
from .._base.errors import Refusal
from .._base.machine import Interpreter, Machine
from .._base.store import Store, digest, fingerprint
from . import installs, manifest, refusals, series, transaction, tree
from .faults import Fault
from .installs import Install
from .manifest import ZERO as ZERO
from .manifest import ManifestEntry
from .records import ENGINE, SITE, Patch, is_inside, wheel_patch
from .series import Status
from .supply import Supply, Upload
from .transaction import Journal
from .tree import Files, Tree, content


@dataclass(frozen=True)
class Selection:
    """A change to the set that the node stores.

    `patches` take the place of the stored `families`. None stands for all but the engine's wheel, which only another
    wheel or a rollback replaces. `remove` drops stored patches by name.
    """

    patches: Sequence[Patch] = ()
    families: Sequence[str] | None = None
    remove: Sequence[str] = ()
    exact: bool = False  # keep nothing that is stored
    unpatched: tuple[str, str] = ("vllm", "vllm")  # the package and distribution to look for if no patch names one
    uploads: Mapping[str, Upload] = field(default_factory=dict)  # wheels and large patches' files, by hash
    faults: Sequence[Fault] = ()  # to look for in the result
    empty_dirs: Sequence[str] = ()  # of bi100_patch_dirs, which may have lost their patches by accident

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Selection:
        patches, faults = map(Patch.load, data["patches"]), map(Fault.load, data.get("faults", ()))
        uploads = {key: Upload(*each) for key, each in data.get("uploads", {}).items()}
        return cls(**{**data, "patches": list(patches), "faults": list(faults), "uploads": uploads})

    def keeps(self, patch: Patch) -> bool:
        if self.exact or patch.name in self.remove or any(patch.name == new.name for new in self.patches):
            return False
        return patch.family == ENGINE if self.families is None else patch.family not in self.families


KEEP = Selection(families=())


@dataclass(frozen=True)
class Plan:
    trees: Sequence[Tree]
    statuses: Mapping[str, Status]
    generation: str
    current: str  # the generation that was last committed
    committed: float  # when its files last changed
    committed_statuses: Mapping[str, Mapping[str, str]]
    interrupted: bool
    unmended: Sequence[Fault] = ()
    stored: Sequence[Patch] = ()  # the set that was last committed

    def active(self) -> list[Patch]:
        patches = (patch for each in self.trees for patch in each.patches)
        return [patch for patch in patches if self.statuses[patch.name].state in ("applied", "satisfied")]

    def changed_paths(self) -> list[str]:
        return [path for each in self.trees for path in each.changes()]

    def notes(self) -> list[str]:
        """What the patches have to tell about this tree."""
        return [f"{name}: {note}" for name, status in sorted(self.statuses.items()) for note in status.notes]

    def faults(self, features: Collection[str]) -> list[str]:
        """Why a server with these of `faults.FEATURES` would die on the planned files, and what to do about it."""
        return [str(fault) for fault in self.unmended if set(fault.features) <= set(features)]

    def summary(self) -> dict[str, Any]:
        return {
            "generation": self.generation,
            "previous_generation": self.current,
            "patches": _reported(self.statuses),
            "installs": {
                each.install.package: {"path": each.install.root, "version": each.version, "was": each.install.version}
                for each in self.trees
            },
            "files": self.changed_paths(),
            "drift": [path for each in self.trees for path in each.edited],
            "lost": [path for each in self.trees for path in each.lost],
        }

    def diff(self) -> str:
        changes = ((each, path) for each in self.trees for path in each.changes())
        return "".join(tree.diff(path, content(each.found[path]), each.desired[path]) for each, path in changes)


class Patcher:
    def __init__(self, machine: Machine, store: Store, interpreter: Interpreter, runtime_dir: str) -> None:
        self.machine, self.store, self.interpreter, self.runtime_dir = machine, store, interpreter, runtime_dir

    def plan(self, selection: Selection, force: bool = False) -> Plan:
        """What `apply` would do. Writes nothing."""
        with self.store.locked(write=False):
            supply = Supply(self.store, selection.patches, selection.uploads, writing=False)
            plan = self._plan(selection, force, supply)
            for blob in _blobs(each for each in plan.trees if selection.exact and not each.settled):
                supply.get(blob.key)  # nobody can send it to a rollback
        if selection is not KEEP:  # which only looks
            self._check_writable([f"{each.install.site}/{path}" for each in plan.trees for path in each.changes()])
        return replace(plan, unmended=self._unmended(plan, selection.faults))

    def apply(self, selection: Selection, force: bool = False) -> tuple[Plan, bool]:
        """The plan that was carried out, and whether anything was written."""
        with self.store.locked():
            recovered = transaction.recover(self.machine, self.store)
            supply = Supply(self.store, selection.patches, selection.uploads, writing=True)
            plan = self._plan(selection, force, supply)
            return replace(plan, interrupted=recovered), self._commit(plan, supply) or recovered

    def unpatched(self) -> Plan:
        """Return the plan that takes all patches off. The engine's wheel stays, as it does beneath any new set."""
        with self.store.locked(write=False):
            plan = self._plan(Selection(), True, Supply(self.store, (), {}, writing=False))
        if plan.interrupted:
            raise Refusal("The node's patches were interrupted. Run patch.yml first.")
        return plan

    def stored(self, plan: Plan) -> list[dict[str, Any]]:
        """The committed sets of the plan's installs, for `restoring`. The store keeps what a document names of them."""
        entries = manifest.entries(self.store)
        found = (entries.get(each.install.root) for each in plan.trees)
        return [
            {k: v for k, v in entry.dump().items() if k in ("patches", "wheel", "blobs")} for entry in found if entry
        ]

    def restoring(self, sets: Iterable[Mapping[str, Any]]) -> Selection:
        return Selection([patch for each in sets for patch in self._patches(each["patches"])], exact=True)

    def _patches(self, key: str) -> list[Patch]:
        return [Patch.load(patch) for patch in json.loads(disk.whole(self.store.get(key)))] if key else []

    def _committed(self, entry: ManifestEntry, selection: Selection) -> list[Patch]:
        """Where the stored set is damaged, a selection that replaces it all mends it."""
        try:
            return self._patches(entry.patches)
        except Refusal:
            if selection.families is not None:
                raise Refusal(f"The set of patches in {self.store.folder} is damaged. Run patch.yml.") from None
            return [Patch.load(wheel_patch(entry.package, entry.distribution, entry.wheel))] if entry.wheel else []

    def _check_writable(self, paths: Sequence[str]) -> None:
        try:
            disk.check_writable([*paths, str(self.store.folder / "manifest.json")] if paths else ())
        except OSError as error:
            raise transaction.cannot_write(error) from None

    def _unmended(self, plan: Plan, faults: Sequence[Fault]) -> list[Fault]:
        active, found = {patch.name for patch in plan.active()}, []
        for each in plan.trees:
            open_ = [fault for fault in faults if fault.package == each.install.package and fault.patch not in active]
            others = self._read(each.install.site, {}, {path for fault in open_ for path in fault.paths()})
            files = {**{path: content(file) for path, file in others.items()}, **each.desired}
            found += [fault for fault in open_ if fault.is_in(files, each.version)]
        return found

    def _locate(self, selection: Selection, entries: Mapping[str, ManifestEntry]) -> dict[str, Install]:
        package, distribution = selection.unpatched
        packages: dict[str, tuple[str, list[str]]] = {} if selection.patches else {package: (distribution, [])}
        installed = (entry for entry in entries.values() if entry.version)  # the others left with their wheels
        packages.update({entry.package: (entry.distribution, []) for entry in installed})
        for patch in selection.patches:
            for path in patch.paths():
                if not is_inside(path, patch.package):
                    raise Refusal(f"{patch.name} names {path}, which is outside the package {patch.package}.")
            packages.setdefault(patch.package, (patch.distribution, []))[1].extend(patch.written_paths())
        found = installs.locate(self.machine, self.interpreter, packages)
        found.update(self._newcomers(selection, found))
        wanted = sorted({patch.package for patch in selection.patches}) or sorted(packages)
        if not found.keys() & wanted and (selection.patches or entries):
            raise Refusal(
                f"{self.interpreter.python} can't import {' or '.join(wanted)} with the service's environment. "
                "Check bi100_python, and PYTHONPATH in bi100_env."
            )
        return found

    def _newcomers(self, selection: Selection, found: Mapping[str, Install]) -> dict[str, Install]:
        """Return the places, beside the engine, of the packages that the site's wheels bring and the node lacks."""
        brought = {patch.package for patch in selection.patches if patch.wheel and patch.family == SITE}
        if brought <= found.keys():
            return {}
        engine, distribution = selection.unpatched
        neighbours = installs.locate(self.machine, self.interpreter, {engine: (distribution, [])}) or found
        if not neighbours:
            return {}
        return {package: neighbours[min(neighbours)].beside(package) for package in brought - found.keys()}

    def _plan(self, selection: Selection, force: bool, supply: Supply) -> Plan:
        refusals.check_manifest(self.store)
        entries, journal = manifest.entries(self.store), Journal.load(self.store.load("journal"))
        found = self._locate(selection, entries)
        undone = transaction.undo(self.machine, self.store, journal)
        if any(".dist-info/" in path for path in undone):
            found = {
                name: Install(**{**vars(each), **journal.releases.get(each.root, {})}) for name, each in found.items()
            }
        entries = {package: entries.get(install.root, ManifestEntry()) for package, install in found.items()}
        stored = [patch for entry in entries.values() for patch in self._committed(entry, selection)]
        patches = series.ordered(map(supply.bound, [*filter(selection.keeps, stored), *selection.patches]))
        going = {patch.name for patch in stored if patch.family == SITE} - {patch.name for patch in patches}
        if going and selection.empty_dirs:
            raise Refusal(
                f"{selection.empty_dirs[0]} holds no patches, and this node would lose {', '.join(sorted(going))}. "
                "If you mean that, take the folder out of bi100_patch_dirs."
            )

        statuses = {name: Status("absent") for name in (*selection.remove, *(patch.name for patch in stored))}
        for patch in patches:
            if patch.package not in found:
                statuses[patch.name] = series.not_applicable(patch, f"{patch.distribution} is not installed", None)
        trees = [
            tree.plan(
                install,
                [patch for patch in patches if patch.package == package],
                entries[package],
                functools.partial(self._read, install.site, undone),
                supply,
                refusals.STAMPS.get(package, ()),
            )
            for package, install in sorted(found.items())
        ]
        for each in trees:
            refusals.check_stamps(each, entries[each.install.package], self.store)
            statuses.update(each.statuses)
        generation = _combined(each.generation() for each in trees)
        stamp = json.dumps({"generation": generation, "runtime_dir": self.runtime_dir}).encode() + b"\n"
        for each in trees:
            stamped = (p for p in each.patches if p.stamp and statuses[p.name].state == "applied")
            each.desired.update({patch.stamp: stamp for patch in stamped})
            if each.edited and not force:
                raise refusals.drift(each, stored)
        current = _combined(entry.generation for _, entry in sorted(entries.items()))
        committed = max((entry.committed for entry in entries.values()), default=0)
        before = {name: status for entry in entries.values() for name, status in entry.statuses.items()}
        interrupted = bool(journal.transaction)
        return Plan(trees, statuses, generation, current, committed, _reported(before), interrupted, stored=stored)

    def _read(self, site: str, undone: Files, paths: Iterable[str]) -> Files:
        absolute = {path: f"{site}/{path}" for path in sorted(paths)}
        try:
            files = {**self.machine.read(absolute.values()), **undone}
        except (IsADirectoryError, NotADirectoryError) as error:
            raise Refusal(f"A patch takes {error.filename} for a file: {error.strerror}.") from None
        return {path: files[full] for path, full in absolute.items()}

    def _commit(self, plan: Plan, supply: Supply) -> bool:
        old = manifest.entries(self.store)
        new = dict(old)
        try:
            for each in plan.trees:
                if each.patches or each.install.root in old:
                    transaction.begin(self.store)
                    new[each.install.root] = self._entry(each, old.get(each.install.root, ManifestEntry()), supply)
                self._save_hand_edits(each)
        except OSError as error:
            self.store.collect()
            raise transaction.cannot_write(error) from None
        if new == old and not plan.changed_paths():
            return False
        transaction.commit(self.machine, self.store, plan.trees, new)
        return True

    def _save_hand_edits(self, each: Tree) -> None:
        name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}"
        for path in each.edited:
            file = each.found[path]
            if file:
                disk.save(self.store.folder / "hand-edits" / name / path, file.content)

    def _entry(self, each: Tree, previous: ManifestEntry, supply: Supply) -> ManifestEntry:
        wheel = next((patch.wheel for patch in each.patches if patch.wheel), "")
        blobs = {blob.key: blob for blob in _blobs([each])}
        if not each.settled:  # first, since the node may have to ask for them
            for data in (*blobs.values(), *map(supply.get, filter(None, [wheel]))):
                self.store.put(data)
        return ManifestEntry(
            package=each.install.package,
            distribution=each.patches[0].distribution if each.patches else previous.distribution,
            version=each.version,
            original_version=each.original_version,
            record=digest(each.desired[each.record]),
            generation=each.generation(),
            inputs=each.inputs(),
            patches=self.store.put(json.dumps([patch.stored() for patch in each.patches], sort_keys=True).encode()),
            wheel=wheel,
            blobs=tuple(sorted(blobs)),
            committed=time.time() if each.changes() else previous.committed,
            statuses=each.statuses,
            files={
                p: (transaction.keep(self.store, each.originals[p]), digest(each.desired[p])) for p in each.managed()
            },
        )


def _blobs(trees: Iterable[Tree]) -> list[disk.Blob]:
    used = (patch for each in trees for patch in each.patches if each.statuses[patch.name].state != "not_applicable")
    return [blob for patch in used for blob in patch.blobs()]


def _reported(statuses: Mapping[str, Status]) -> dict[str, dict[str, str]]:
    return {name: {"state": each.state, "reason": each.reason} for name, each in sorted(statuses.items())}


def _combined(generations: Iterable[str]) -> str:
    patched = [generation for generation in generations if generation != ZERO]
    return fingerprint(patched) if len(patched) > 1 else next(iter(patched), ZERO)
