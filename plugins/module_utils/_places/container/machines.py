"""An image and a container as machines, reached through their engine."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import time
import weakref
from typing import IO, Any, Iterable, Iterator, Mapping, Sequence

from ..._base import procs
from ..._base.disk import Blob, Data, File
from ..._base.errors import Failure, Refusal
from ..._base.machine import Context, Machine, answer, last_words
from ..._base.store import Store
from . import files
from .engine import Engine, Inspection, is_running, options_like
from .files import TOMBSTONE, Sight

_CHILD = "BI100_CHILD"  # in the environment of what we run, because ending the engine's client doesn't end that
_ROOT = Context(user="0")
_PIECE = 16 << 20


class Image(Machine):
    """Every program runs in a throwaway container, which gets `options`."""

    def __init__(self, engine: Engine, found: Inspection, title: str, python: str, options: Sequence[str] = ()) -> None:
        self.engine, self.found, self.title, self.python, self.options = engine, found, title, python, options
        self.id = str(found["Id"])
        self._sights: dict[str, Sight] = {}
        self._children: dict[int, str] = {}

    def _entering(self, name: str, options: Sequence[str], command: Sequence[str]) -> list[str]:
        throwaway = ["run", "--rm", f"--name={name}", "--network=none", "--no-healthcheck", "--log-driver=none"]
        return [*throwaway, *self.options, *options, f"--entrypoint={command[0]}", self._image(), *command[1:]]

    def _image(self) -> str:
        return self.id

    def throwaway(self) -> Image:
        """Return these files as an image whose containers get no volume, card or privilege."""
        return Image(self.engine, {"Id": self._image()}, self.title, self.python)

    def _end(self, name: str) -> None:
        self.engine.attempt("kill", name, timeout=10)
        self.engine.attempt("rm", "--force", "--volumes", name, timeout=10)

    def as_options(self, context: Context) -> tuple[list[str], dict[str, str]]:
        """The client's options and environment. An empty user or folder is the container's own."""
        options, env = self.engine.passing(context.env)
        given = {"user": context.user, "workdir": context.dir}
        return [*options, *(f"--{name}={value}" for name, value in given.items() if value)], env

    def spawn(self, command: Sequence[str], context: Context, **streams: Any) -> subprocess.Popen[bytes]:
        name = f"bi100-{os.urandom(8).hex()}"
        options, env = self.as_options(Context({**context.env, _CHILD: name}, context.dir, context.user))
        words = self._entering(name, ["--interactive", *options], command)
        child = subprocess.Popen([*self.engine.command, *words], env=env, start_new_session=True, **streams)
        self._children[child.pid] = name
        return child

    def kill(self, child: subprocess.Popen[bytes]) -> None:
        with contextlib.suppress(Failure):  # on a wedged card, which the next check names
            self._end(self._children[child.pid])
        super().kill(child)

    def run(
        self, command: Sequence[str], context: Context, stdin: bytes | IO[bytes] = b"", timeout: float = 60
    ) -> subprocess.CompletedProcess[bytes]:
        done = super().run(command, context, stdin, timeout)
        said = (done.stderr + done.stdout).lower()
        absent = b"no such file" in said or b"not found" in said
        if (
            command[0] == self.python
            and done.returncode in (126, 127)
            and absent
            and self.python.encode().lower() in said
        ):
            raise Refusal(f"{self.title} has no Python at {self.python}. Check bi100_python.")
        return done

    def environment(self, context: Context) -> Mapping[str, str]:
        script = "import json, os; print('\\nBI100', json.dumps({'result': dict(os.environ)}))"
        return dict(self._answer(script, context, {}))

    def _answer(self, script: str, context: Context, request: Mapping[str, Any], blobs: Sequence[Blob] = ()) -> Any:
        line = json.dumps(request).encode() + b"\n"
        with files.spooled([line, *blobs]) if blobs else contextlib.nullcontext(line) as stdin:
            done = self.run([self.python, "-I", "-B", "-c", script], context, stdin, timeout=600)
        said = answer(done, f"{self.title} can't run {self.python}")
        if "error" in said:
            raise OSError(*said["error"])
        return said["result"]

    def ask(self, **request: object) -> Any:
        """The options are those of `serve` in container_files."""
        return self._answer(files.program(), _ROOT, request)

    def _look(self, paths: Iterable[str], patterns: Sequence[str] = ()) -> dict[str, Sight]:
        request = {"paths": list(paths), "patterns": patterns}
        seen = self.ask(**request) if any(request.values()) else {}
        sights = {path: Sight.load(sight, self._fetch) for path, sight in seen.items()}
        self._sights.update(sights)
        return sights

    def _fetch(self, path: str, size: int) -> Iterator[bytes]:
        for offset in range(0, size, _PIECE):
            done = self.run([self.python, "-I", "-c", files.PIECE, path, str(offset), str(_PIECE)], _ROOT, timeout=600)
            if done.returncode:
                raise Refusal(f"{self.title} can't read {path}: {last_words(done)}")
            yield done.stdout

    def read(self, paths: Iterable[str], patterns: Sequence[str] = ()) -> dict[str, File | None]:
        """Also the files that match `patterns`."""
        return {path: sight.file for path, sight in self._look(paths, patterns).items()}

    def sights(self, paths: Iterable[str]) -> dict[str, Sight]:
        """As they were last read."""
        wanted = list(paths)
        self._look(path for path in wanted if path not in self._sights)
        return {path: self._sights[path] for path in wanted}

    def write(self, changes: Mapping[str, File | None]) -> None:
        raise Refusal(f"{self.title} can't be changed. Bake another.")

    def tidy(self, paths: Iterable[str]) -> None:
        """Nothing is ever staged in an image."""

    def check_writable(self, paths: Iterable[str]) -> None:
        """What a container of ours writes is mounted from the host."""


class Container(Image):
    """Entered by `exec` while it runs. Otherwise programs run in a snapshot of it, and files are written by `cp`."""

    def __init__(self, engine: Engine, found: Inspection, python: str, store: Store) -> None:
        title = f"The container {found['Name'].lstrip('/')}"
        super().__init__(engine, found, title, python, options_like(found))
        self.store, self.live = store, is_running(found)
        self._snapshot = ""

    def refresh(self) -> None:
        self.engine.forget()
        self.found = self.engine.require("container", self.id)
        self.live = is_running(self.found)
        self._snapshot = ""

    def _entering(self, name: str, options: Sequence[str], command: Sequence[str]) -> list[str]:
        return ["exec", *options, self.id, *command] if self.live else super()._entering(name, options, command)

    def _image(self) -> str:
        if not self._snapshot:
            made = self.engine.call("commit", "--pause=false", "--change=LABEL bi100.fleet.snapshot=true", self.id)
            self._snapshot = made.split()[-1]
            weakref.finalize(self, subprocess.run, [*self.engine.command, "rmi", self._snapshot], capture_output=True)
        return self._snapshot

    def _end(self, name: str) -> None:
        if self.live:
            procs.end(procs.family((), (_CHILD, name)), 0)
        else:
            super()._end(name)

    def _fell(self) -> bool:
        """After an `exec` that failed: whether the container ended under it, as a crash-looping one does."""
        if not self.live:
            return False
        started = self.found["State"]["StartedAt"]
        time.sleep(0.5)  # the engine learns of it later than its client does
        self.refresh()
        self.live = self.live and self.found["State"]["StartedAt"] == started
        return not self.live

    def run(
        self, command: Sequence[str], context: Context, stdin: bytes | IO[bytes] = b"", timeout: float = 60
    ) -> subprocess.CompletedProcess[bytes]:
        done = super().run(command, context, stdin, timeout)
        if command[0] == self.python and (done.returncode or not done.stdout) and self._fell():
            return super().run(command, context, stdin, timeout)
        return done

    def _mount(self, path: str) -> Mapping[str, Any]:
        root = {"Destination": "/", "RW": not self.found["HostConfig"]["ReadonlyRootfs"]}
        above = (each for each in self.found["Mounts"] if f"{path}/".startswith(f"{each['Destination'].rstrip('/')}/"))
        return max((root, *above), key=lambda each: len(str(each["Destination"])))

    def writable(self, path: str) -> bool:
        return bool(self._mount(path)["RW"])

    def check_writable(self, paths: Iterable[str]) -> None:
        """The paths have their links resolved."""
        for path in paths:
            mount = self._mount(path)
            where = mount["Destination"]
            if not mount["RW"] or where == path:
                cause = "a read-only root" if where == "/" else f"a mount at {where} that can't be replaced"
                raise Refusal(f"{self.title} has {cause}, so it can't be patched in place. Bake an image instead.")

    def write(self, changes: Mapping[str, File | None]) -> None:
        if changes and self.live:
            request = {"changes": {path: files.encoded(file) for path, file in changes.items()}}
            blobs = [file.content for file in changes.values() if file and isinstance(file.content, Blob)]
            self._answer(files.program(), _ROOT, request, blobs)
        if changes and not self.live:  # also where it fell meanwhile, and the snapshot took the writes
            self._copy(changes)
        self._sights.clear()

    def _copy(self, changes: Mapping[str, File | None]) -> None:
        sights = self.sights(changes)
        self._leave(changes)
        by_mount: dict[str, list[tuple[Sight, File]]] = {}
        for path, file in changes.items():
            if file or sights[path].file:
                root = self._mount(sights[path].real)["Destination"]  # podman writes to a volume only from its top
                by_mount.setdefault(root, []).append((sights[path], file or File(TOMBSTONE, 0o644, 0, 0)))
        self._snapshot = ""
        for root, members in by_mount.items():
            self._unpack(files.archive(members, int(time.time()), root), root)

    def _unpack(self, archive: Iterable[Data], root: str) -> None:
        """podman enters a container that it takes for running, which fails if that one crashes meanwhile."""
        with files.spooled(archive) as tar:
            for _ in range(10 if self.found.get("RestartCount") else 1):
                tar.seek(0)
                done = self.engine.attempt("cp", "--archive=false", "-", f"{self.id}:{root}", input=None, stdin=tar)
                if not done.returncode:
                    return
        raise OSError(f"`{self.engine.name} cp` failed: {last_words(done).rstrip('.')}")

    def make_folders(self, modes: Mapping[str, int]) -> None:
        """Each gets a file, without which removing the last other one would remove the folder."""
        root = self._mount(max(modes, key=len))["Destination"]
        inside = {path: mode for path, mode in modes.items() if len(path) > len(root)}
        keepers = [(Sight(None, f"{path}/.keep"), File(b"", 0o644, 0, 0)) for path in inside]
        self._unpack(files.archive(keepers, int(time.time()), root, inside), root)

    def tidy(self, paths: Iterable[str]) -> None:
        self._leave(paths)
        self.sweep()

    def _leave(self, paths: Iterable[str]) -> None:
        self.store.save("leftovers", {"paths": sorted({*self.store.load("leftovers").get("paths", ()), *paths})})

    def sweep(self) -> None:
        """Remove the tombstones and staged files that had to stay while the container was stopped."""
        paths = self.store.load("leftovers").get("paths")
        if paths and self.live:
            self.ask(staged=paths, leftovers=paths, tombstone=TOMBSTONE.decode())
            if self.live:
                self.store.remove("leftovers")
