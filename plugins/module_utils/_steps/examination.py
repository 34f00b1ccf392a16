"""One round of requests to a live server, and all that can be seen of it meanwhile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Callable

from .._base import redact
from .._base.errors import Failure, SettingsError
from .._base.procs import Process
from .._base.store import fingerprint
from .._gate import evidence, profile, safety, watch, weights
from .._gate.asker import Asker
from .._gate.evidence import Evidence, Prefill
from .._gate.profile import Profile
from .._gate.records import GateSettings, Observed
from .._gate.requests import Questions
from .._gate.weights import Weights
from .._serving import options
from .._serving.command import is_vllm
from .._serving.facts import Facts, Shapes
from .._serving.service import Service
from . import live_faults
from .node import DISPATCH, Node

_GENERATED = "vllm:generation_tokens_total|sglang:generation_tokens_total"


@dataclass
class Examination:
    node: Node
    service: Service
    process: Process
    settings: GateSettings
    known: Weights  # spares reading the model's files again
    patched: bool = True  # False for a server that is older than its files

    def __post_init__(self) -> None:
        self._position = self.service.manager.log_position()
        self._own_output = watch.own_output(self.process)
        self._metrics_before = profile.metrics_page(self.service.client)

    @cached_property
    def facts(self) -> Facts:
        """Where the engine can't be asked, the worst is assumed."""
        found = self.node.facts_of(self.process)
        if found:
            return found
        shapes = self.node.shapes() if self.dispatches else None
        return Facts("", "", "", 1, True, True, None, shapes or Shapes(dtype=""))

    @property
    def dispatches(self) -> bool:
        return self.patched and self.node.dispatches() and self.node.launch.managed

    @cached_property
    def weights(self) -> Weights:
        return weights.read(self.process, self.facts.folder, self.known)

    @cached_property
    def model(self) -> str:
        return fingerprint([self.weights.content or self.facts.model or self._served(), self.facts.quantization])

    def _served(self) -> object:
        listing = self.service.client.json("/v1/models", timeout=self.settings.request_timeout)
        return [(each.get("id"), each.get("root")) for each in listing.get("data", ())[:1]]

    def _build(self) -> safety.Build:
        plan, version = self.node.plan, ""
        if self.facts.version or is_vllm(self.process.command()):
            # Only the metadata tells the vendor's build. Without any, it is taken for that.
            versions = (each.version for each in plan.trees if each.install.package == "vllm")
            version = next(versions, f"{self.facts.version or '0.6.3'}+corex")
        several_ranks = self.facts.ranks > 1 or not self.facts.version
        return safety.Build(version, self._mended(), self.facts.chunked, self.facts.prefix_caching, several_ranks)

    def _mended(self) -> set[str]:
        """Return the patches that the server runs, and those whose faults its files lack without them."""
        statuses = self.node.plan.statuses if self.patched else {}
        ours = {name for name, status in statuses.items() if status.state not in ("absent", "drifted")}
        if not self.dispatches:
            ours.discard(DISPATCH)
        return ours | live_faults.needless_patches(self.node, self.process, self.patched, besides=ours)

    def log(self) -> str:
        return self.service.manager.shareable_log(self._position) or self._own_output()

    def with_traceback(self, failure: Failure) -> Failure:
        launch = self.service.launch
        found = redact.text(watch.traceback_in(self.log()), redact.secrets_in(launch.env, launch.server_command))
        return Failure(f"{failure} From its log:\n{found}") if found else self.service.with_log(failure)

    def run(self, ask: Callable[[Questions], object], has_answered: bool = False) -> Observed:
        client, processes, shapes = self.service.client, self.service.processes(self.process), self.facts.shapes
        bars = safety.bars(self._build(), has_answered)
        try:
            asker = Asker(client, self.settings, lambda: watch.waited(processes))
        except SettingsError:
            raise
        except Failure as failure:
            raise self.service.with_log(failure) from None
        chunk = shapes.max_batched_tokens if self.facts.chunked else 512
        questions = Questions(asker, bars, shapes.block_size, chunk, bool(self.facts.version) or self.dispatches)
        model, before, generated, died = self.model, self._evidence(), client.metric(_GENERATED) or 0, ""
        try:
            watch.watching(lambda: ask(questions), processes, self.log)
            if not (self.process.alive() and client.healthy()):
                raise Failure("The server didn't survive its requests.")
        except SettingsError:
            raise
        except Failure as failure:
            died = str(failure)
        replies = tuple(asker.replies)
        ours = sum(reply.request["max_tokens"] for reply in replies)
        return Observed(
            replies,
            asker.unasked,
            died,
            served=asker.model,
            model=model,
            precision=shapes.dtype if shapes.kv_cache_dtype == "auto" else f"{shapes.dtype}/{shapes.kv_cache_dtype}",
            prefill=self._prefill(before) if self.dispatches else Prefill(bars.any_prompt or "no prefill_dispatch"),
            shared=not died and (client.metric(_GENERATED) or 0) - generated > 1.2 * ours,
        )

    def profile(self) -> Profile:
        """Return what the server says of itself, once it has answered its requests."""
        given = self.node.answer_of(self.process).read_options(self.process.command())
        given = given or options.of_command(self.service.launch.server_command)
        return profile.read(self.service.client, given, self._metrics_before, self.settings.request_timeout)

    def _evidence(self) -> list[Evidence]:
        processes = self.service.processes(self.process)
        return [Evidence.load(each) for each in self.node.runtime.evidence(processes)] if self.dispatches else []

    def _prefill(self, before: list[Evidence]) -> Prefill:
        prefill = evidence.prefill(before, self._evidence(), self.facts.ranks, self.node.on_disk)
        if prefill.path == "unknown" and not (self.facts.prefix_caching or self.facts.chunked):
            reason = "no request reaches forward_prefix without --enable-chunked-prefill or --enable-prefix-caching"
            return replace(prefill, reason=reason)
        return prefill
