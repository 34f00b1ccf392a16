"""Find the command line of a node's server, ask the engine about it, and keep the answers."""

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

KEPT = 8
LOOPBACK, EVERYWHERE = "127.0.0.1", ("0.0.0.0", "::", "localhost", "127.0.0.1")


@dataclass(frozen=True)
class Carried:
    """A plan writes nothing, so the controller hands its answers to a later step."""

    engine_answers: Sequence[Mapping[str, Any]] | None = None


@dataclass(frozen=True)
class Seen:
    """The server that a wrapper, a unit or a start command started. `of` is the hash of what started it."""

    command: Sequence[str] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    dir: str = "/"
    of: str = ""

    def invocation(self, user: str) -> Invocation:
        return Invocation(command.of_process(self.command), Context(self.env, self.dir, user))


def seen(process: Process, of: str = "") -> Seen:
    return Seen(**as_started(process), dir=process.directory(), of=of)


class Inquiry:
    """`declared` is the launch that the settings give, before the engine has had its say."""

    def __init__(self, place: Place, settings: Settings, declared: Launch, planning: bool) -> None:
        self.place, self.store, self.declared = place, place.server_store, declared
        self.settings = settings.read(ProbeSettings)
        self.afresh = planning and self.settings.probe_again
        self.fresh = [*map(Answer.load, settings.read(Carried).engine_answers or ())]

    @cached_property
    def scripts(self) -> dict[str, bytes]:
        named = command.script(self.declared.server_command) or command.script(self.declared.start_command)
        return inputs.scripts(self.place.machine, self.declared) if named else {}

    def script_hashes(self) -> dict[str, str | None]:
        return {path: digest(data) for path, data in self.scripts.items()}

    @cached_property
    def starter(self) -> str:
        return fingerprint([self.declared.identity(), self.script_hashes()])

    @property
    def direct(self) -> bool:
        return bool(command.server_words(self.declared.server_command))

    def invocation(self) -> Invocation | None:
        """Without words for a server of no known engine. None where only a start would show what the command runs."""
        launch = self.declared
        words = command.server_words(launch.server_command)
        if words:
            return Invocation(words, launch.context())
        known = fill(Seen, self.store.load("seen"))
        service = self.place.service(launch)
        if service.manager.the_sites_own and known.of in ("", self.starter):  # the site may have restarted it
            with contextlib.suppress(OSError):
                process = service.listener()
                known = seen(process, self.starter) if process else known
        if known.of == self.starter or not launch.managed:
            return known.invocation(launch.user)
        embedded = command.of_process(launch.server_command)
        return Invocation(embedded, launch.context()) if embedded else None

    def located(self, answer: Answer, patch_env: Mapping[str, str]) -> Launch:
        """The declared launch, at the port and the address that the answer gives."""
        guess = None if self.direct or command.port(self.declared.command) else inputs.port_in(self.scripts)
        launch = self.place.launch(patch_env, answer.port or guess)
        unset = self.place.settings.service_address == LOOPBACK and self.place.shares_network()
        return replace(launch, address=answer.host if unset and answer.host and answer.host not in EVERYWHERE else "")

    def note(self, process: Process, of: str) -> None:
        self.store.save("seen", vars(seen(process, of)))

    def _answers(self) -> list[Answer]:
        stored = map(Answer.load, self.store.load("engine").get("answers", ()))
        return [*{(each.key, each.tree): each for each in (*stored, *self.fresh)}.values()]

    def any_answer(self, invocation: Invocation) -> Answer | None:
        """One that may be out of date, which is enough to find a server that runs."""
        return next((each for each in reversed(self._answers()) if each.key == invocation.key()), None)

    def answer(self, invocation: Invocation, wanted: str, present: Callable[[], str], errors: bool) -> Answer:
        """The one for the `wanted` files if we have it, and else for the `present` ones. `errors` reuses failures."""
        for tree in (lambda: wanted, present):
            for each in self.fresh if self.afresh else self._answers():
                usable = each.key == invocation.key() and (errors or not each.error) and each.tree == tree()
                if usable and facts.hashes(self.place.machine, each.reads) == each.reads:
                    return each
        python, timeout = self.place.settings.python, self.settings.compile_timeout
        self.fresh.append(facts.ask(self.place.machine, python, invocation, present(), timeout))
        return self.fresh[-1]

    def keep(self) -> None:
        if self.fresh and self.store.folder.exists():
            self.store.save("engine", {"answers": [each.dump() for each in self._answers()[-KEPT:]]})
