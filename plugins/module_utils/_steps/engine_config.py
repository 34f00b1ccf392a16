"""Find the command line of a node's server, have the engine's own parser read it, and cache the answers.

A wrapper script, a unit or a start command hides the engine's command line. It is then read from a live process, and
stored under the name `seen`.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Callable, Mapping, Sequence

from .._base.machine import Context
from .._base.procs import Process
from .._base.settings import Settings, fill
from .._base.store import digest, fingerprint
from .._places.place import Place
from .._probing.records import ProbeSettings
from .._serving import command, facts, inputs
from .._serving.facts import Answer, Invocation
from .._serving.launch import Launch
from .._serving.managers.manager import as_started

KEPT = 8  # the number of answers that a node stores
LOOPBACK = "127.0.0.1"
EVERYWHERE = ("0.0.0.0", "::", "localhost", "127.0.0.1")  # a server that binds one of these is reached by loopback


@dataclass(frozen=True)
class Carried:
    """The engine's answers from the plan. A plan writes nothing, so the controller passes them to a later step."""

    engine_answers: Sequence[Mapping[str, Any]] | None = None


@dataclass(frozen=True)
class StartedServer:
    """The command line of a server that a wrapper, a unit or a start command started.

    `of` is the value that `EngineConfig.starter` had for it, and shows whether this record is still valid.
    """

    command: Sequence[str] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    dir: str = "/"
    of: str = ""

    def invocation(self, user: str) -> Invocation:
        return Invocation(command.of_process(self.command), Context(self.env, self.dir, user))


def seen(process: Process, of: str = "") -> StartedServer:
    """Return the command, environment and folder of a live server."""
    return StartedServer(**as_started(process), dir=process.directory(), of=of)


class EngineConfig:
    """Asks the engine how it reads a launch's command, and caches the answers.

    `declared` is the launch from the settings, without the port and address that the engine's answer adds. `fresh`
    holds this run's answers, and with `afresh` the answers of earlier runs are ignored.
    """

    def __init__(self, place: Place, settings: Settings, declared: Launch, planning: bool) -> None:
        self.place = place
        self.store = place.server_store
        self.declared = declared
        self.settings = settings.read(ProbeSettings)
        self.afresh = planning and self.settings.probe_again
        self.fresh = [Answer.load(data) for data in settings.read(Carried).engine_answers or ()]

    @cached_property
    def scripts(self) -> dict[str, bytes]:
        """The contents of the launch's wrapper scripts, by their paths."""
        named = command.script(self.declared.server_command) or command.script(self.declared.start_command)
        return inputs.scripts(self.place.machine, self.declared) if named else {}

    def script_hashes(self) -> dict[str, str | None]:
        return {path: digest(data) for path, data in self.scripts.items()}

    @cached_property
    def starter(self) -> str:
        """A hash of what starts the server: the launch and its scripts."""
        return fingerprint([self.declared.identity(), self.script_hashes()])

    @property
    def direct(self) -> bool:
        """Whether the launch's command is the engine's own, with no wrapper."""
        return bool(command.server_words(self.declared.server_command))

    def invocation(self) -> Invocation | None:
        """Return the engine's command line and context, or None if only starting the wrapper would show them.

        If the server is no known engine, the result's `words` are empty.
        """
        launch = self.declared
        words = command.server_words(launch.server_command)
        if words:
            return Invocation(words, launch.context())
        recorded = fill(StartedServer, self.store.load("seen"))
        service = self.place.service(launch)
        # The user's own unit or commands may have restarted the server since the record was stored.
        if service.manager.the_sites_own and recorded.of in ("", self.starter):
            with contextlib.suppress(OSError):
                process = service.listener()
                recorded = seen(process, self.starter) if process else recorded
        if recorded.of == self.starter or not launch.managed:
            return recorded.invocation(launch.user)
        embedded = command.of_process(launch.server_command)
        return Invocation(embedded, launch.context()) if embedded else None

    def located(self, answer: Answer, patch_env: Mapping[str, str]) -> Launch:
        """Return the declared launch, at the port and the address that the answer gives."""
        guessed_port = None
        if not (self.direct or command.port(self.declared.command)):
            guessed_port = inputs.port_in(self.scripts)
        launch = self.place.launch(patch_env, answer.port or guessed_port)
        address_is_unset = self.place.settings.service_address == LOOPBACK and self.place.shares_network()
        if address_is_unset and answer.host and answer.host not in EVERYWHERE:
            return replace(launch, address=answer.host)
        return replace(launch, address="")

    def note(self, process: Process, of: str) -> None:
        """Store the command of a live server, with the hash of what started it."""
        self.store.save("seen", vars(seen(process, of)))

    def _answers(self) -> list[Answer]:
        """Return the stored answers and this run's. Of two to the same question, the newer counts."""
        stored = [Answer.load(data) for data in self.store.load("engine").get("answers", ())]
        newest = {(answer.key, answer.tree): answer for answer in (*stored, *self.fresh)}
        return list(newest.values())

    def any_answer(self, invocation: Invocation) -> Answer | None:
        """Return a cached answer for this command, even an outdated one. That is enough to find the running server."""
        return next((answer for answer in reversed(self._answers()) if answer.key == invocation.key()), None)

    def answer(self, invocation: Invocation, wanted: str, present: Callable[[], str], errors: bool) -> Answer:
        """Return a cached answer for the `wanted` files or else the `present` ones, or ask the engine.

        `wanted` is a hash from `Node.tree`. `present` is a function that returns one, so that it is computed only if
        needed. With `errors`, a cached answer that is a failure is reused too.
        """
        known = self.fresh if self.afresh else self._answers()
        candidates = [answer for answer in known if answer.key == invocation.key() and (errors or not answer.error)]
        for tree in (lambda: wanted, present):
            for answer in candidates:
                if answer.tree == tree() and facts.hashes(self.place.machine, answer.reads) == answer.reads:
                    return answer
        python = self.place.settings.python
        self.fresh.append(facts.ask(self.place.machine, python, invocation, present(), self.settings.compile_timeout))
        return self.fresh[-1]

    def keep(self) -> None:
        """Store the latest answers, if this run has new ones and the node has a state folder."""
        if self.fresh and self.store.folder.exists():
            self.store.save("engine", {"answers": [answer.dump() for answer in self._answers()[-KEPT:]]})
