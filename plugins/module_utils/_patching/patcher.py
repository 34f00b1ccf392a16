"""Apply a selection of patches to all the packages that an interpreter imports, in one transaction.

A "generation" is a hash of the patched files, and is "0" without patches.
"""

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
from . import installs, manifest, refusals, series, transaction
from .blob_source import BlobSource, Upload
from .faults import Fault
from .installs import Install
from .manifest import ZERO as ZERO
from .manifest import ManifestEntry
from .records import ENGINE, SITE, Patch, is_inside, wheel_patch
from .series import Status
from .transaction import TransactionJournal
from .tree import Files, Tree, content, contents, diff
from .tree import plan as plan_tree


@dataclass(frozen=True)
class Selection:
    """A change to the set of patches that the node has stored.

    `patches` replace the stored patches of the listed `families`. If that is None, they replace all stored patches
    except the engine's wheel, which only another wheel or a rollback replaces. `remove` drops stored patches by name.
    """

    patches: Sequence[Patch] = ()
    families: Sequence[str] | None = None
    remove: Sequence[str] = ()
    exact: bool = False  # replace all stored patches, even the engine's wheel
    unpatched: tuple[str, str] = ("vllm", "vllm")  # the package and distribution to look for if no patch names one
    uploads: Mapping[str, Upload] = field(default_factory=dict)  # wheels and large patches' files, by hash
    faults: Sequence[Fault] = ()  # known bugs to look for in the planned files
    empty_dirs: Sequence[str] = ()  # folders of bi100_patch_dirs that hold no patch, perhaps by accident

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Selection:
        fields = dict(data)
        fields["patches"] = [Patch.load(patch) for patch in data["patches"]]
        fields["faults"] = [Fault.load(fault) for fault in data.get("faults", ())]
        fields["uploads"] = {key: Upload(*upload) for key, upload in data.get("uploads", {}).items()}
        return cls(**fields)

    def keeps(self, patch: Patch) -> bool:
        """Return whether a stored patch stays."""
        if self.exact or patch.name in self.remove:
            return False
        if any(patch.name == new.name for new in self.patches):
            return False
        if self.families is None:
            return patch.family == ENGINE
        return patch.family not in self.families


KEEP = Selection(families=())  # changes nothing, and so serves to read the node's state


@dataclass(frozen=True)
class Plan:
    """What a selection would change in each install, and what the installs have now."""

    trees: Sequence[Tree]
    statuses: Mapping[str, Status]
    generation: str  # the generation once the plan is carried out
    current: str  # the generation that the last transaction left
    committed: float  # when the files last changed, in seconds since the epoch
    committed_statuses: Mapping[str, Mapping[str, str]]
    interrupted: bool  # an earlier transaction was cut short
    unmended: Sequence[Fault] = ()  # the known faults that the planned files still have
    stored: Sequence[Patch] = ()  # the patches that the last transaction stored

    def active(self) -> list[Patch]:
        """Return the patches whose change the planned files have."""
        patches = (patch for tree in self.trees for patch in tree.patches)
        return [patch for patch in patches if self.statuses[patch.name].state in ("applied", "satisfied")]

    def changed_paths(self) -> list[str]:
        return [path for tree in self.trees for path in tree.changes()]

    def notes(self) -> list[str]:
        """Return the patches' notes for the operator, each after its patch's name."""
        return [f"{name}: {note}" for name, status in sorted(self.statuses.items()) for note in status.notes]

    def faults(self, features: Collection[str]) -> list[str]:
        """Return a message on each unfixed bug that affects a server with these features (see `faults.FEATURES`)."""
        return [str(fault) for fault in self.unmended if set(fault.features) <= set(features)]

    def summary(self) -> dict[str, Any]:
        """Return the plan as the fields of a module's result."""
        return {
            "generation": self.generation,
            "previous_generation": self.current,
            "patches": _statuses_for_report(self.statuses),
            "installs": {
                tree.install.package: {"path": tree.install.root, "version": tree.version, "was": tree.install.version}
                for tree in self.trees
            },
            "files": self.changed_paths(),
            "drift": [path for tree in self.trees for path in tree.edited],
            "lost": [path for tree in self.trees for path in tree.lost],
        }

    def diff(self, secret_files: Collection[str] = ()) -> str:
        """Return a unified diff of the files that change. Of `secret_files` it gives only the names."""
        parts = []
        for tree in self.trees:
            for path in tree.changes():
                if path in secret_files:
                    parts.append(f"{path} changes. It holds a secret, so its lines aren't shown.\n")
                else:
                    parts.append(diff(path, content(tree.present[path]), tree.desired[path]))
        return "".join(parts)


class Patcher:
    """Plans and applies selections for the installs of one interpreter."""

    def __init__(self, machine: Machine, store: Store, interpreter: Interpreter, runtime_dir: str) -> None:
        self.machine = machine
        self.store = store
        self.interpreter = interpreter
        self.runtime_dir = runtime_dir

    def plan(self, selection: Selection, force: bool = False) -> Plan:
        """Return what `apply` would do, or refuse if it couldn't be done. Nothing is written."""
        with self.store.locked(write=False):
            blobs = BlobSource(self.store, selection.patches, selection.uploads, writing=False)
            plan = self._plan(selection, force, blobs)
            if selection.exact:  # a rollback gets no uploads, so the node must have every file already
                for blob in _used_blobs(tree for tree in plan.trees if not tree.settled):
                    blobs.get(blob.key)
        if selection is not KEEP:  # KEEP only reads the state, and needs no write access
            self._check_writable([f"{tree.install.site}/{path}" for tree in plan.trees for path in tree.changes()])
        return replace(plan, unmended=self._remaining_faults(plan, selection.faults))

    def apply(self, selection: Selection, force: bool = False) -> tuple[Plan, bool]:
        """Apply the selection, after undoing any interrupted transaction.

        Return the plan that was carried out, and whether anything changed. With `force`, files that were edited by hand
        are backed up and overwritten.
        """
        with self.store.locked():
            recovered = transaction.recover(self.machine, self.store)
            blobs = BlobSource(self.store, selection.patches, selection.uploads, writing=True)
            plan = self._plan(selection, force, blobs)
            written = self._commit(plan, blobs)
            return replace(plan, interrupted=recovered), written or recovered

    def unpatched(self) -> Plan:
        """Return the plan that removes all patches except the engine's wheel. Nothing is written."""
        with self.store.locked(write=False):
            plan = self._plan(
                Selection(), force=True, blobs=BlobSource(self.store, offered=(), uploads={}, writing=False)
            )
        if plan.interrupted:
            raise Refusal("The node's patches were interrupted. Run patch.yml first.")
        return plan

    def stored(self, plan: Plan) -> list[dict[str, Any]]:
        """Return a reference to the stored patches of each install in the plan, for a later call of `restoring`.

        A reference consists of hashes. The store keeps the contents behind them for as long as any document holds it.
        """
        entries = manifest.entries(self.store)
        sets = []
        for tree in plan.trees:
            if entry := entries.get(tree.install.root):
                sets.append({key: value for key, value in entry.dump().items() if key in ("patches", "wheel", "blobs")})
        return sets

    def restoring(self, sets: Iterable[Mapping[str, Any]]) -> Selection:
        """Return the selection that brings back exactly these sets, which `stored` gave."""
        patches = [patch for stored_set in sets for patch in self._load_patches(stored_set["patches"])]
        return Selection(patches, exact=True)

    def _load_patches(self, key: str) -> list[Patch]:
        if not key:
            return []
        return [Patch.load(patch) for patch in json.loads(disk.whole(self.store.get(key)))]

    def _committed_patches(self, entry: ManifestEntry, selection: Selection) -> list[Patch]:
        """Return an install's stored patches.

        If their stored list is damaged, refuse, unless the selection replaces all of them anyway. Then only the wheel
        is returned, which the manifest names too.
        """
        try:
            return self._load_patches(entry.patches)
        except Refusal:
            if selection.families is not None:
                raise Refusal(f"The set of patches in {self.store.folder} is damaged. Run patch.yml.") from None
            if not entry.wheel:
                return []
            return [Patch.load(wheel_patch(entry.package, entry.distribution, entry.wheel))]

    def _check_writable(self, paths: Sequence[str]) -> None:
        """Refuse unless these files and the manifest can be written."""
        if not paths:
            return
        try:
            disk.check_writable([*paths, str(self.store.folder / "manifest.json")])
        except OSError as error:
            raise transaction.cannot_write(error) from None

    def _remaining_faults(self, plan: Plan, faults: Sequence[Fault]) -> list[Fault]:
        """Return the known bugs that the planned files still have. A bug whose patch is active isn't looked for."""
        active = {patch.name for patch in plan.active()}
        unmended = []
        for tree in plan.trees:
            possible = [
                fault for fault in faults if fault.package == tree.install.package and fault.patch not in active
            ]
            present = self._read(tree.install.site, {}, {path for fault in possible for path in fault.paths()})
            planned = {**contents(present), **tree.desired}
            unmended += [fault for fault in possible if fault.is_in(planned, tree.version)]
        return unmended

    def _locate(self, selection: Selection, entries: Mapping[str, ManifestEntry]) -> dict[str, Install]:
        """Return the installs that the selection or the manifest concerns, by package. Refuses if there is none."""
        packages = _packages_to_locate(selection, entries)
        located = installs.locate(self.machine, self.interpreter, packages)
        located.update(self._new_installs(selection, located))
        wanted = sorted({patch.package for patch in selection.patches}) or sorted(packages)
        needs_an_install = selection.patches or entries
        if needs_an_install and not any(package in located for package in wanted):
            message = (
                f"{self.interpreter.python} can't import {' or '.join(wanted)} with the service's environment. "
                "Check bi100_python, and PYTHONPATH in bi100_env."
            )
            if any(patch.package == "vllm" and not patch.asked for patch in selection.patches):
                message += (
                    " The patches for vLLM are selected by default. If this node serves with SGLang and has no vLLM, "
                    "set bi100_patches to the patches that it needs, or to []."
                )
            raise Refusal(message)
        return located

    def _new_installs(self, selection: Selection, located: Mapping[str, Install]) -> dict[str, Install]:
        """Return an `Install`, beside the engine, for each package that the node lacks and a user's wheel provides."""
        brought = {patch.package for patch in selection.patches if patch.wheel and patch.family == SITE}
        lacking = brought - located.keys()
        if not lacking:
            return {}
        engine, distribution = selection.unpatched
        neighbours = installs.locate(self.machine, self.interpreter, {engine: (distribution, [])}) or located
        if not neighbours:
            return {}
        neighbour = neighbours[min(neighbours)]
        return {package: neighbour.beside(package) for package in lacking}

    def _plan(self, selection: Selection, force: bool, blobs: BlobSource) -> Plan:
        """Return the plan, from the files as they would be once an interrupted transaction is undone."""
        refusals.check_manifest(self.store)
        by_root = manifest.entries(self.store)
        journal = TransactionJournal.load(self.store.load("journal"))
        located = self._locate(selection, by_root)
        undone = transaction.files_before(self.machine, self.store, journal)
        # A wheel's installation was interrupted, so its metadata can't be trusted.
        if any(".dist-info/" in path for path in undone):
            located = {package: _install_before_journal(install, journal) for package, install in located.items()}
        entries = {package: by_root.get(install.root, ManifestEntry()) for package, install in located.items()}

        stored = [patch for entry in entries.values() for patch in self._committed_patches(entry, selection)]
        kept = [patch for patch in stored if selection.keeps(patch)]
        patches = series.ordered(blobs.with_contents(patch) for patch in [*kept, *selection.patches])
        refusals.check_empty_dirs(selection.empty_dirs, stored, patches)

        statuses = {name: Status("absent") for name in selection.remove}
        statuses.update({patch.name: Status("absent") for patch in stored})
        for patch in patches:
            if patch.package not in located:
                statuses[patch.name] = series.not_applicable(
                    patch, f"{patch.distribution} is not installed", version=None
                )
        trees = [
            plan_tree(
                install,
                patches=[patch for patch in patches if patch.package == package],
                entry=entries[package],
                read=functools.partial(self._read, install.site, undone),
                blobs=blobs,
                watched=refusals.STAMPS.get(package, ()),
            )
            for package, install in sorted(located.items())
        ]
        for tree in trees:
            refusals.check_stamps(tree, entries[tree.install.package], self.store)
            statuses.update(tree.statuses)

        generation = _combined_generation(tree.generation() for tree in trees)
        stamp = json.dumps({"generation": generation, "runtime_dir": self.runtime_dir}).encode() + b"\n"
        for tree in trees:
            for patch in tree.patches:
                if patch.stamp and statuses[patch.name].state == "applied":
                    tree.desired[patch.stamp] = stamp
            if tree.edited and not force:
                raise refusals.drift(tree, stored)

        committed_statuses = {name: status for entry in entries.values() for name, status in entry.statuses.items()}
        return Plan(
            trees=trees,
            statuses=statuses,
            generation=generation,
            current=_combined_generation(entries[package].generation for package in sorted(entries)),
            committed=max((entry.committed for entry in entries.values()), default=0),
            committed_statuses=_statuses_for_report(committed_statuses),
            interrupted=bool(journal.transaction),
            stored=stored,
        )

    def _read(self, site: str, undone: Files, paths: Iterable[str]) -> Files:
        """Read the files at paths relative to `site`.

        `undone` has the old contents of the files that an interrupted transaction replaced. Those are returned instead
        of what is on disk.
        """
        absolute = {path: f"{site}/{path}" for path in sorted(paths)}
        try:
            files = {**self.machine.read(absolute.values()), **undone}
        except (IsADirectoryError, NotADirectoryError) as error:
            raise Refusal(f"A patch takes {error.filename} for a file: {error.strerror}.") from None
        return {path: files[full] for path, full in absolute.items()}

    def _commit(self, plan: Plan, blobs: BlobSource) -> bool:
        """Carry out a plan, and return whether a file or the manifest changed."""
        old = manifest.entries(self.store)
        new = dict(old)
        try:
            for tree in plan.trees:
                root = tree.install.root
                if tree.patches or root in old:
                    transaction.begin(self.store)
                    new[root] = self._store_entry(tree, old.get(root, ManifestEntry()), blobs)
                self._save_hand_edits(tree)
        except OSError as error:
            self.store.collect()
            raise transaction.cannot_write(error) from None
        if new == old and not plan.changed_paths():
            return False
        transaction.commit(self.machine, self.store, plan.trees, new)
        return True

    def _save_hand_edits(self, tree: Tree) -> None:
        """Copy the files that were edited by hand into the state folder, before they are overwritten."""
        name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}"
        for path in tree.edited:
            file = tree.present[path]
            if file:
                disk.save(self.store.folder / "hand-edits" / name / path, file.content)

    def _store_entry(self, tree: Tree, previous: ManifestEntry, blobs: BlobSource) -> ManifestEntry:
        """Put a tree's patches, their files and its originals into the store, and return the entry that names them."""
        wheel = next((patch.wheel for patch in tree.patches if patch.wheel), "")
        used = {blob.key: blob for blob in _used_blobs([tree])}
        if not tree.settled:  # store these first: reading one may end this call with a request for an upload
            large_files: list[disk.Data] = list(used.values())
            if wheel:
                large_files.append(blobs.get(wheel))
            for data in large_files:
                self.store.put(data)
        stored_patches = json.dumps([patch.stored() for patch in tree.patches], sort_keys=True)
        return ManifestEntry(
            package=tree.install.package,
            distribution=tree.patches[0].distribution if tree.patches else previous.distribution,
            version=tree.version,
            original_version=tree.original_version,
            record=digest(tree.desired[tree.record]),
            generation=tree.generation(),
            inputs=tree.inputs(),
            patches=self.store.put(stored_patches.encode()),
            wheel=wheel,
            blobs=tuple(sorted(used)),
            committed=time.time() if tree.changes() else previous.committed,
            statuses=tree.statuses,
            files={
                path: (transaction.keep(self.store, tree.originals[path]), digest(tree.desired[path]))
                for path in tree.managed()
            },
        )


def _packages_to_locate(selection: Selection, entries: Mapping[str, ManifestEntry]) -> dict[str, tuple[str, list[str]]]:
    """Return the packages to look for, each with its distribution and the paths that the selection writes in it."""
    packages: dict[str, tuple[str, list[str]]] = {}
    if not selection.patches:
        package, distribution = selection.unpatched
        packages[package] = (distribution, [])
    for entry in entries.values():
        if entry.version:  # no version: the package came from a wheel that has since been removed
            packages[entry.package] = (entry.distribution, [])
    for patch in selection.patches:
        for path in patch.paths():
            if not is_inside(path, patch.package):
                raise Refusal(f"{patch.name} names {path}, which is outside the package {patch.package}.")
        _, written = packages.setdefault(patch.package, (patch.distribution, []))
        written.extend(patch.written_paths())
    return packages


def _install_before_journal(install: Install, journal: TransactionJournal) -> Install:
    """Return the install with the release that it had before the journal's transaction."""
    return Install(**{**vars(install), **journal.releases.get(install.root, {})})


def _used_blobs(trees: Iterable[Tree]) -> list[disk.Blob]:
    """Return the contents that the trees' applicable patches name by their hash."""
    blobs = []
    for tree in trees:
        for patch in tree.patches:
            if tree.statuses[patch.name].state != "not_applicable":
                blobs += patch.blobs()
    return blobs


def _statuses_for_report(statuses: Mapping[str, Status]) -> dict[str, dict[str, str]]:
    return {name: {"state": status.state, "reason": status.reason} for name, status in sorted(statuses.items())}


def _combined_generation(generations: Iterable[str]) -> str:
    """Return one generation for several installs. Where only one is patched, it is that one's."""
    patched = [generation for generation in generations if generation != ZERO]
    if not patched:
        return ZERO
    if len(patched) == 1:
        return patched[0]
    return fingerprint(patched)
