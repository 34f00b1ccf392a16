"""One inventory host's server, together with the files that it should run.

A generation is the hash of the patched files. A launch is how a server is started: its command, environment and
manager. A release is a generation with a launch. An answer is the engine's own reading of a command.
"""

from __future__ import annotations

import contextlib
import functools
import time
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Mapping

from .._base.errors import Refusal
from .._base.procs import Process
from .._base.store import fingerprint
from .._base.vocabulary import Goal
from .._patching.patcher import KEEP, ZERO, Plan
from .._patching.records import ENGINE, SITE
from .._probing.records import ProbeRecord, ProbeSettings
from .._probing.verdicts import Runtime
from .._serving import inputs
from .._serving.facts import Answer, Facts, Invocation, Shapes, hashes
from .._serving.launch import Launch
from .._serving.releases import Release, Releases
from .._serving.service import Running, Service
from .engine_config import Carried, EngineConfig, seen
from .target import Target, TargetSettings

DISPATCH = "prefill_dispatch"  # the patch that chooses attention kernels, and records which ones ran
UNSETTLED = "unsettled"  # stands for the generation of files that differ from the manifest


@dataclass
class Node(Target):
    """A `Target` with its server. Reading `answer`, directly or not, may start a process to ask the engine."""

    planning: bool = False  # `plan` uses the wanted patches, instead of those that are applied

    def as_it_runs(self) -> Node:
        """Return this node pinned to the launch of its present container, whose image may not be the inventory's.

        If there is no such container, return the node itself.
        """
        running = self._named_place.as_it_runs()
        return replace(self, pinned=running, planning=False) if running else self

    @cached_property
    def plan(self) -> Plan:
        """The patching plan. While `planning` it leads to the wanted patches, and else it keeps the applied ones."""
        if self.planning:
            return self.patcher.plan(self.selection(), self.settings.read(TargetSettings).force)
        return self.patcher.plan(KEEP, force=True)

    @property
    def on_disk(self) -> str:
        """The generation of the files on disk. UNSETTLED after a hand edit, a reinstall or an interrupted patching."""
        unsettled = self.plan.interrupted or any(tree.edited or tree.lost for tree in self.plan.trees)
        return UNSETTLED if unsettled else self.plan.current

    def patch_env(self) -> dict[str, str]:
        """Return the environment variables that the active patches need."""
        return {name: value for patch in self.plan.active() for name, value in patch.environment.items()}

    def dispatches(self) -> bool:
        """Return whether the patch that chooses attention kernels is active."""
        return any(patch.name == DISPATCH for patch in self.plan.active())

    def checks(self) -> dict[str, str]:
        """Return the module that probes each active patch, for those that have one."""
        return {patch.name: patch.check for patch in self.plan.active() if patch.check}

    @cached_property
    def engine_config(self) -> EngineConfig:
        return EngineConfig(self.place, self.settings, self.kept or self.declared, self.planning)

    @cached_property
    def invocation(self) -> Invocation | None:
        """How the engine is run, or None while a wrapper hides that."""
        return self.engine_config.invocation()

    def tree(self, plan: Plan) -> str:
        """Return a hash of the installed code that may change how the engine reads a command.

        It covers the packages' versions, the image, the user's patches and the engine wheel. Built-in patches don't
        count.
        """
        foreign = [patch.stored() for patch in plan.active() if patch.family in (SITE, ENGINE)]
        return fingerprint(
            [[install_tree.version for install_tree in plan.trees], foreign, self.engine_config.declared.image]
        )

    def _ask(self, invocation: Invocation | None) -> Answer:
        """Return what the engine makes of a command, from the kept answers if possible."""
        if not (invocation and invocation.words):
            return Answer()

        @functools.lru_cache
        def tree_on_disk() -> str:
            return self.tree(self.patcher.plan(KEEP, force=True) if self.planning else self.plan)

        return self.engine_config.answer(invocation, self.tree(self.plan), tree_on_disk, errors=not self.dispatches())

    @cached_property
    def answer(self) -> Answer:
        """What the engine makes of the wanted command."""
        return self._ask(self.invocation)

    @property
    def final(self) -> bool:
        """Whether `answer` will still be valid after patching, which may add the user's own model or flags."""
        patches_may_fix_import = self.answer.stage == "import" and self.plan.changed_paths()
        return self.answer.tree == self.tree(self.plan) and not patches_may_fix_import

    @property
    def facts(self) -> Facts | None:
        """The engine's configuration for the wanted command, or None if the engine gave none."""
        return self.answer.facts

    def facts_of(self, process: Process) -> Facts | None:
        return self.answer_of(process).facts

    def answer_of(self, process: Process) -> Answer:
        """Return what the engine makes of a live server's command, which need not be the wanted one."""
        live = seen(process).invocation(self.launch.user)
        same = self.invocation and self.invocation.words[1:] == live.words[1:]
        return self.answer if same else self._ask(live)

    @cached_property
    def launch(self) -> Launch:
        """How the wanted server is started, with the hashes of the files that its command reads."""
        if self.release_to_restore or self.pinned:
            kept = self.kept or replace(self.present.launch, manager="none")
            return replace(kept, files=hashes(self.place.machine, kept.files))
        if self.declared.blank and not any(patch.package == "vllm" for patch in self.plan.active()):
            return replace(self.declared, manager="none")
        config_files = self.invocation.config_files() if self.invocation else ()
        config_hashes = {path: self.answer.reads.get(path) for path in config_files}
        located = self.engine_config.located(self.answer, self.patch_env())
        return replace(located, files={**self.engine_config.script_hashes(), **config_hashes})

    @cached_property
    def present(self) -> Service:
        """The service with which to find and stop the running server. It works even if the files are damaged."""
        with contextlib.suppress(Refusal):  # such as an image that is gone
            if not (self.kept or self.declared.blank):
                answer = self.invocation and self.engine_config.any_answer(self.invocation)
                if not answer and self.invocation and self.invocation.config_files():
                    answer = self.answer
                return self.place.service(self.engine_config.located(answer or Answer(), patch_env={}))
        return self.place.service(self.declared)

    def not_restored(self) -> list[str]:
        """Return a sentence on each config file or wrapper that has changed, and that a rollback can't restore."""
        if not (self.kept and self.release_to_restore):
            return []
        return inputs.not_restored(self.store, self.kept, self.launch)

    @cached_property
    def service(self) -> Service:
        """The service of the wanted launch."""
        return self.place.service(self.launch)

    def running(self) -> Running:
        """Return what runs on the node's port now."""
        return self.service.observe(self.on_disk, self.plan.committed)

    @cached_property
    def runtime(self) -> Runtime:
        """The folder that is shared with the engine, which holds kernels' verdicts and workers' records."""
        return self.place.runtime()

    def shapes(self) -> Shapes | None:
        """Return the attention shapes to probe for, or refuse a command from which they can't be learnt.

        The result is None without the dispatcher, without a server, or if only patching or starting it will show them.
        """
        given = self.settings.read(ProbeSettings).model
        shapes = (self.facts.shapes if self.facts else Shapes()).overridden(given)
        if self.dispatches() and not shapes.known and self.launch.managed and self.invocation:
            if not self.invocation.words or self.invocation.engine != "vllm":
                raise Refusal("The server's command is not vLLM's. Give heads, kv_heads and head_size in bi100_model.")
            if self.answer.error and self.final:
                raise Refusal(
                    f"vLLM can't make a configuration of the server's command: {self.answer.error}. "
                    "Check bi100_service_command, or give heads, kv_heads and head_size in bi100_model."
                )
        return shapes if self.dispatches() and shapes.known else None

    @property
    def unseen(self) -> bool:
        """Whether a wrapper hides the engine's command, so that the probe must start the wrapper to see it."""
        return self.dispatches() and self.launch.managed and not self.invocation and not self.shapes()

    def probe_key(self) -> str:
        return self.settings.read(ProbeSettings).key(self.plan.generation, self.launch.identity())

    def needs_probe(self) -> bool:
        """Return whether the kernels must be probed, because the files, launch or shapes changed or the user asks.

        A node that returns to an earlier release is never probed: it gets that release's verdicts back.
        """
        if not self.checks() or self.release_to_restore:
            return False
        last = ProbeRecord.read(self.store)
        if self.settings.read(ProbeSettings).probe_again or last.key != self.probe_key():
            return True
        shapes = self.shapes()
        return last.shapes is not None and last.shapes != (shapes and asdict(shapes))

    @property
    def releases(self) -> Releases:
        """The releases that the node has kept.

        A node that no rollout has touched has none stored. For jobs that must work there too, such as a restart or an
        uninstall, the node's present state stands in.
        """
        stored = Releases.read(self.store)
        if stored.good or self.target is Goal.INVENTORY or self.traits.needs_history:
            return stored
        return self.as_found

    @cached_property
    def as_found(self) -> Releases:
        """The releases of a node that no rollout has touched: generation zero, and what serves now.

        The two differ if patch.yml has patched the node, and no server from before that still runs.
        """
        node = replace(self, target=Goal.INVENTORY, planning=False).as_it_runs()
        running = node.running()
        launch = None
        if running.process and node.declared.managed:
            service = node.service
            launch = service.last_launch() if running.launch else service.manager.found_launch(running.process)
        now = node.as_release(launch, smoke={})
        zero = replace(now, generation=ZERO, sets=[], probe={})
        patched = True
        if running.process:
            patched = node.on_disk != UNSETTLED and running.generation == node.on_disk
        return Releases(zero, [now if patched else zero])

    def kept_release(self) -> Release | None:
        """Return the release that the node has kept with the wanted files and launch, if it has one."""
        if self.release_to_restore:
            return self.release_to_restore
        releases = self.releases
        for kept in filter(None, (*reversed(releases.good), releases.undo, releases.zero)):
            same_launch = kept.launch.matches(self.launch) if kept.launch else not self.launch.managed
            if same_launch and kept.generation == self.plan.generation:
                return kept
        return None

    def wants_last_good(self) -> bool:
        """Return whether the wanted files and launch are those of the last good release."""
        last_good = self.releases.last_good
        return last_good is not None and self.kept_release() == last_good

    def has_last_good(self) -> bool:
        """Return whether a rollback would change nothing: not the files, the launch or the choice of kernels."""
        last_good = self.releases.last_good
        same_kernels = last_good and ProbeRecord.read(self.store).checks == last_good.probe.get("checks", {})
        return bool(same_kernels) and self.wants_last_good()

    def as_release(self, launch: Launch | None, smoke: Mapping[str, Any]) -> Release:
        """Return the node's present files and kernels as a release, with this launch and result of the gate."""
        probe = ProbeRecord.read(self.store).dump()
        return Release(self.plan.current, launch, self.patcher.stored(self.plan), probe, smoke, time.time())

    def keep_answers(self) -> None:
        """Store the engine's answers, if this step has used or received any."""
        engine_config_was_used = "engine_config" in vars(self)  # vars() has a cached property once it was read
        if engine_config_was_used or self.settings.read(Carried).engine_answers:
            self.engine_config.keep()
