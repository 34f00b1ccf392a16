"""Send one round of requests to a live server, and observe its answers, processes, log and kernels.

Evidence is the record in which each worker says which kernels it ran.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import AbstractSet, Callable, Sequence

from .._base import redact
from .._base.errors import Failure, SettingsError
from .._base.procs import Process
from .._base.store import fingerprint
from .._gate import agreement, cpu, evidence, profile, rows, safety, watch, weights
from .._gate.asker import Asker
from .._gate.evidence import Evidence, Prefill
from .._gate.profile import Profile
from .._gate.records import Baseline, GateSettings, Observed, Reply, is_servers_error
from .._gate.requests import Questions
from .._gate.weights import Weights
from .._serving import command, options
from .._serving.client import GENERATED
from .._serving.facts import Facts, Shapes
from .._serving.options import Options
from .._serving.service import Service
from . import live_faults
from .node import DISPATCH, Node

_LOG_LAG_S = 0.2  # a server logs an exception after its answer, and a journal or a container's log takes a moment


@dataclass
class GateSession:
    """Sends the gate's requests to one live server, and watches its processes and its log meanwhile."""

    node: Node
    service: Service
    process: Process
    settings: GateSettings
    known: Weights  # the model's files as last recorded, so that unchanged ones needn't be read again
    patched: bool = True  # False if the server started before the patches were applied

    def __post_init__(self) -> None:
        self._position = self.service.manager.log_position()
        self._own_output = watch.own_output(self.process)
        self._log_since_an_error: Callable[[], str] = self.log
        self._logs: dict[str, str] = {}  # by request key, what the server logged when it failed that request
        self._metrics_before = profile.metrics_page(self.service.client)

    @cached_property
    def facts(self) -> Facts:
        """The server's configuration. If the engine can't be asked, assume chunked prefill and prefix caching."""
        facts = self.node.facts_of(self.process)
        if facts:
            return facts
        shapes = self.node.shapes() if self.dispatches else None
        return Facts(
            version="",
            model="",
            folder="",
            ranks=1,
            chunked=True,
            prefix_caching=True,
            quantization=None,
            shapes=shapes or Shapes(dtype=""),
        )

    @property
    def dispatches(self) -> bool:
        """Whether the server runs our kernel dispatcher, and so leaves evidence."""
        return self.patched and self.node.dispatches() and self.node.launch.managed

    @cached_property
    def weights(self) -> Weights:
        return weights.read(self.process, self.facts.folder, self.known)

    @cached_property
    def model(self) -> str:
        """A hash that is equal for servers whose answers can be compared."""
        return fingerprint([self.weights.content or self.facts.model or self._served_model(), self.facts.quantization])

    def _served_model(self) -> object:
        """Return the id and root of the first model that the server lists."""
        listing = self.service.client.json("/v1/models", timeout=self.settings.request_timeout)
        return [(model.get("id"), model.get("root")) for model in listing.get("data", ())[:1]]

    def engine_build(self) -> safety.Build:
        """Return what decides which requests are safe: the version of vLLM, its patches and its features."""
        plan = self.node.plan
        version = ""
        words = self.process.command()
        if (self.facts.version or command.is_vllm(words)) and not command.serves_sglang(words):
            # Only the package's metadata shows whether this is the vendor's build. Without metadata, assume that it is,
            # since that build has the most faults.
            versions = (tree.version for tree in plan.trees if tree.install.package == "vllm")
            version = next(versions, f"{self.facts.version or '0.6.3'}+corex")
        several_ranks = self.facts.ranks > 1 or not self.facts.version
        return safety.Build(version, self._fixed_faults(), self.facts.chunked, self.facts.prefix_caching, several_ranks)

    def _fixed_faults(self) -> set[str]:
        """Return the names of the patches whose faults the server doesn't have.

        Either it runs the patch, or its files are free of the fault without it.
        """
        statuses = self.node.plan.statuses if self.patched else {}
        ours = {name for name, status in statuses.items() if status.state not in ("absent", "drifted")}
        if not self.dispatches:
            ours.discard(DISPATCH)
        return ours | live_faults.needless_patches(self.node, self.process, self.patched, besides=ours)

    def log(self) -> str:
        """Return what the server has logged since this round began."""
        return self.service.manager.shareable_log(self._position) or self._own_output()

    def _keep_log_of(self, reply: Reply) -> None:
        """Store the log lines of a request that the server failed, and begin a new stretch of the log.

        That way, this request's traceback isn't attributed to a later failure.
        """
        if is_servers_error(reply):
            log = self._log_since_an_error()
            if not watch.traceback_in(log):
                time.sleep(_LOG_LAG_S)
                log = self._log_since_an_error()
            self._logs.setdefault(reply.key, log)
        manager = self.service.manager
        position = manager.log_position()
        own_output = watch.own_output(self.process)
        self._log_since_an_error = lambda: manager.shareable_log(position) or own_output()

    def with_log_of(self, keys: Sequence[str], failure: Failure) -> Failure:
        """Return the failure with the log of the first of these requests that has a traceback.

        Without any traceback, add the log lines of the first request, or say that nothing was logged.
        """
        logs = [self._logs.get(key, "") for key in keys]
        for log in logs:
            if traceback := watch.traceback_in(log):
                return Failure(f"{failure} From its log:\n{self._masked_log(traceback)}")
        if not any(log.strip() for log in (*logs, self.log())):
            return Failure(f"{failure} The server logged nothing, or its log can't be read.")
        if lines := watch.lines_of_last_request(logs[0]):
            return Failure(
                f"{failure} The server logged no exception. Its log at that time:\n{self._masked_log(lines)}"
            )
        return Failure(f"{failure} The server logged nothing at that time.")

    def with_traceback(self, failure: Failure) -> Failure:
        """Return the failure of a server that has died, with its last traceback or else the end of its log."""
        traceback = watch.traceback_in(self._log_since_an_error())
        if not traceback:
            return self.service.with_log(failure)
        return Failure(f"{failure} From its log:\n{self._masked_log(traceback)}")

    def _masked_log(self, log: str) -> str:
        launch = self.service.launch
        return redact.text(log, redact.secrets_in(launch.env, launch.server_command))

    @property
    def precision(self) -> str:
        shapes = self.facts.shapes
        return shapes.dtype if shapes.kv_cache_dtype == "auto" else f"{shapes.dtype}/{shapes.kv_cache_dtype}"

    @cached_property
    def options(self) -> Options | None:
        """The server's options, as the engine reads the live command, or else as our launch gives them."""
        given = self.node.answer_of(self.process).read_options(self.process.command())
        return given or options.of_command(self.service.launch.server_command)

    def _unsafe_requests(self, has_answered: bool) -> safety.UnsafeRequests:
        """Return the kinds of request that this server must not get, each with the reason."""
        why_unsafe = safety.find_unsafe_requests(self.engine_build(), has_answered)
        if not self.options or self.options.sizes.get("max_num_seqs") == "1":
            # vLLM 0.6.3 accepts a request for several sequences, never schedules it, and blocks all later requests.
            return replace(why_unsafe, block_copies="the server may run only one sequence at a time")
        return why_unsafe

    def untried(self, earlier: Baseline) -> set[str]:
        """Return the keys of the risky requests that must not be sent, since `earlier` has no reply to them.

        vLLM 0.6.3 sets up Outlines or an image processor inside its engine on first use, and an error there kills the
        engine. So these requests are first tried on an old server that is about to stop anyway.
        """
        if earlier.surveyed or not self.facts.version.startswith("0.6.3"):
            return set()
        words = self.process.command()
        keys = set()
        uses_outlines = command.option(words, "--guided-decoding-backend") != "lm-format-enforcer"
        if uses_outlines and "--disable-frontend-multiprocessing" in words:
            keys |= rows.KINDS_THAT_MAY_KILL["structured_output"]
        if "vision_config" in weights.config(self.process, self.facts.folder, "config.json"):
            keys |= rows.KINDS_THAT_MAY_KILL["image"]
        return keys - earlier.rows.keys()

    def _questions(self, asker: Asker, why_unsafe: safety.UnsafeRequests, earlier: Baseline) -> Questions:
        """Return the `Questions` object, which builds and sends the gate's requests, set up for this server."""
        shapes = self.facts.shapes
        end_tokens = weights.end_tokens(self.process, self.facts.folder)
        limit = agreement.tolerance(self.settings, self.precision, earlier.precision or self.precision)
        chunk = shapes.max_batched_tokens if self.facts.chunked else 512
        is_known = bool(self.facts.version) or self.dispatches
        return Questions(asker, why_unsafe, shapes.block_size, chunk, is_known, end_tokens, limit, earlier)

    def run(
        self,
        ask: Callable[[Questions], object],
        has_answered: bool = False,
        earlier: Baseline | None = None,
        skipped_keys: AbstractSet[str] = frozenset(),
    ) -> Observed:
        """Send the requests that `ask` chooses, and return all that was observed.

        `has_answered` says that this release is known to have served requests, which makes more of them safe. `earlier`
        is the baseline with which the replies are compared. `skipped_keys` has the keys of the requests to skip.

        If the server dies during the requests, nothing is raised: the result's `died` has the cause.
        """
        client = self.service.client
        processes = self.service.processes(self.process)
        why_unsafe = self._unsafe_requests(has_answered)
        try:
            asker = Asker(client, self.settings, lambda: cpu.read(processes))
        except SettingsError:
            raise
        except Failure as failure:
            raise self.service.with_log(failure) from None
        asker.skipped_keys = skipped_keys
        asker.after_error = self._keep_log_of
        questions = self._questions(asker, why_unsafe, earlier or Baseline())
        stall = watch.Stall(asker, lambda: self.service.processes(self.process))
        model = self.model
        evidence_before = self._evidence()
        tokens_before = client.metric(GENERATED) or 0
        died = ""
        try:
            watch.run_watched(lambda: ask(questions), processes, self.log, stall.look)
            if not (self.process.alive() and client.healthy()):
                raise Failure("The server didn't survive its requests.")
        except SettingsError:
            raise
        except Failure as failure:
            died = f"{failure}{asker.give_up()}"
        if not questions.generates:
            prefill = Prefill("the server doesn't generate text, so it reads no cache")
        elif self.dispatches:
            prefill = self._prefill(evidence_before)
        else:
            prefill = Prefill(why_unsafe.any_prompt or "no prefill_dispatch")
        return Observed(
            tuple(asker.replies),
            dict(asker.unasked),
            died,
            served=asker.model,
            model=model,
            precision=self.precision,
            prefill=prefill,
            # If the server generated clearly more tokens than we asked for, other clients used it too.
            shared=not died and (client.metric(GENERATED) or 0) - tokens_before > 1.2 * asker.generated,
            generates=questions.generates,
            rows=dict(asker.records),
            fatal=asker.open_keys if died else (),
            unreached=tuple(questions.untried_risks) if died else (),
            withheld=tuple(asker.withheld),
            gaps=dict(asker.gaps),
        )

    def profile(self) -> Profile:
        """Return what the server says of itself, once it has answered its requests."""
        return profile.read(self.service.client, self.options, self._metrics_before, self.settings.request_timeout)

    def _evidence(self) -> list[Evidence]:
        processes = self.service.processes(self.process)
        return [Evidence.load(record) for record in self.node.runtime.evidence(processes)] if self.dispatches else []

    def _prefill(self, before: list[Evidence]) -> Prefill:
        """Return which kernels the ranks have run since `before`."""
        prefill = evidence.prefill(before, self._evidence(), self.facts.ranks, self.node.on_disk)
        if prefill.path == "unknown" and not (self.facts.prefix_caching or self.facts.chunked):
            reason = "no request reaches forward_prefix without --enable-chunked-prefill or --enable-prefix-caching"
            return replace(prefill, reason=reason)
        return prefill
