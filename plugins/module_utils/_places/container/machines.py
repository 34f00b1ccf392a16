"""Run programs and reach files in an image or a container, through Docker or podman."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import time
import weakref
from typing import IO, Any, Iterable, Iterator, Mapping, Sequence

from ..._base import procs, programs
from ..._base.disk import Blob, Data, File
from ..._base.errors import Failure, Refusal
from ..._base.machine import Context, Machine, answer, last_words
from ..._base.store import Store
from . import files
from .engine import Engine, Inspection, is_running, options_like
from .files import TOMBSTONE, FileStat

# A variable that marks each program that we run. Killing the engine's client leaves the program running, so we must be
# able to find it.
_CHILD = "BI100_CHILD"
_ROOT = Context(user="0")
_PIECE = 16 << 20  # a large file is fetched in pieces of this many bytes, with one program for each
_REMOVAL_SECONDS = 600


def _remove_image(client: Sequence[str], image: str) -> None:
    """Remove a snapshot's image. No step depends on that, so an image that can't be removed in time is left."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        programs.run([*client, "rmi", image], timeout=_REMOVAL_SECONDS)


class Image(Machine):
    """An image as a machine. Every program runs in a throwaway container, which gets `options`."""

    def __init__(
        self, engine: Engine, record: Inspection, title: str, python: str, options: Sequence[str] = ()
    ) -> None:
        self.engine = engine
        self.record = record
        self.title = title
        self.python = python
        self.options = options
        self.id = str(record["Id"])
        self._stats: dict[str, FileStat] = {}
        self._children: dict[int, str] = {}  # the name of each program that we run, by its client's process id

    def _client_words(self, name: str, options: Sequence[str], command: Sequence[str]) -> list[str]:
        """Return the words for the engine's client that run the command here, under this name."""
        throwaway = ["run", "--rm", f"--name={name}", "--network=none", "--no-healthcheck", "--log-driver=none"]
        return [*throwaway, *self.options, *options, f"--entrypoint={command[0]}", self._image(), *command[1:]]

    def _image(self) -> str:
        """Return the id of the image that throwaway containers start from."""
        return self.id

    def throwaway(self) -> Image:
        """Return a machine with the same files, whose containers get no volume, card or privilege."""
        return Image(self.engine, {"Id": self._image()}, self.title, self.python)

    def _end(self, name: str) -> None:
        """End the program that was spawned under this name."""
        self.engine.attempt("kill", name, timeout=10)
        self.engine.attempt("rm", "--force", "--volumes", name, timeout=10)

    def as_options(self, context: Context) -> tuple[list[str], dict[str, str]]:
        """Return the client's options and environment for a context. An empty user or folder is the container's own."""
        options, env = self.engine.env_options(context.env)
        given = {"user": context.user, "workdir": context.dir}
        return [*options, *(f"--{name}={value}" for name, value in given.items() if value)], env

    def spawn(self, command: Sequence[str], context: Context, **streams: Any) -> subprocess.Popen[bytes]:
        name = f"bi100-{os.urandom(8).hex()}"
        options, env = self.as_options(Context({**context.env, _CHILD: name}, context.dir, context.user))
        words = self._client_words(name, ["--interactive", *options], command)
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
        if command[0] == self.python and self._lacks_python(done):
            raise Refusal(f"{self.title} has no Python at {self.python}. Check bi100_python.")
        return done

    def _lacks_python(self, done: subprocess.CompletedProcess[bytes]) -> bool:
        """Return whether the engine says that it couldn't find our Python."""
        printed = (done.stderr + done.stdout).lower()
        is_missing = b"no such file" in printed or b"not found" in printed
        return done.returncode in (126, 127) and is_missing and self.python.encode().lower() in printed

    def environment(self, context: Context) -> Mapping[str, str]:
        script = "import json, os; print('\\nBI100', json.dumps({'result': dict(os.environ)}))"
        return dict(self._answer(script, context, request={}))

    def _answer(self, script: str, context: Context, request: Mapping[str, Any], blobs: Sequence[Blob] = ()) -> Any:
        """Run a Python script, and return the result that it prints. If it prints an error, raise that as OSError.

        Its standard input is the request as one line of JSON, followed by the contents of the blobs.
        """
        line = json.dumps(request).encode() + b"\n"
        command = [self.python, "-I", "-B", "-c", script]
        if blobs:
            with files.spooled([line, *blobs]) as stdin:
                done = self.run(command, context, stdin, timeout=600)
        else:
            done = self.run(command, context, line, timeout=600)
        reply = answer(done, f"{self.title} can't run {self.python}")
        if "error" in reply:
            raise OSError(*reply["error"])
        return reply["result"]

    def ask(self, **request: object) -> Any:
        """Run `files.program()` as root, and return its result. `request` holds the arguments of its `serve`."""
        return self._answer(files.program(), _ROOT, request)

    def _read_stats(self, paths: Iterable[str], patterns: Sequence[str] = ()) -> dict[str, FileStat]:
        """Read these paths and those that match `patterns`, and remember what is there."""
        paths = list(paths)
        if not paths and not patterns:
            return {}
        answers = self.ask(paths=paths, patterns=patterns)
        stats = {path: FileStat.load(data, self._fetch) for path, data in answers.items()}
        self._stats.update(stats)
        return stats

    def _fetch(self, path: str, size: int) -> Iterator[bytes]:
        """Yield a large file's contents, piece by piece."""
        for offset in range(0, size, _PIECE):
            done = self.run([self.python, "-I", "-c", files.PIECE, path, str(offset), str(_PIECE)], _ROOT, timeout=600)
            if done.returncode:
                raise Refusal(f"{self.title} can't read {path}: {last_words(done)}")
            yield done.stdout

    def read(self, paths: Iterable[str], patterns: Sequence[str] = ()) -> dict[str, File | None]:
        """Return the files at these paths, and also those that match `patterns`."""
        return {path: stat.file for path, stat in self._read_stats(paths, patterns).items()}

    def stats(self, paths: Iterable[str]) -> dict[str, FileStat]:
        """Return what is at these paths. Only the paths that haven't been read before are read now."""
        wanted = list(paths)
        self._read_stats(path for path in wanted if path not in self._stats)
        return {path: self._stats[path] for path in wanted}

    def write(self, changes: Mapping[str, File | None]) -> None:
        raise Refusal(f"{self.title} can't be changed. Bake another.")

    def tidy(self, paths: Iterable[str]) -> None:
        """Do nothing, since nothing is ever staged in an image."""

    def check_writable(self, paths: Iterable[str]) -> None:
        """Refuse nothing. The folder that a container from this image must write is mounted from the host."""


class Container(Image):
    """A container as a machine.

    While it runs, programs run in it by `exec`. While it is stopped, they run in a snapshot of it (an image made by
    `commit`), and files are written by `cp`.
    """

    def __init__(self, engine: Engine, record: Inspection, python: str, store: Store) -> None:
        title = f"The container {record['Name'].lstrip('/')}"
        super().__init__(engine, record, title, python, options_like(record))
        self.store = store
        self.live = is_running(record)
        self._snapshot = ""

    def refresh(self) -> None:
        """Inspect the container again, and drop its snapshot."""
        self.engine.forget()
        self.record = self.engine.require("container", self.id)
        self.live = is_running(self.record)
        self._snapshot = ""

    def _client_words(self, name: str, options: Sequence[str], command: Sequence[str]) -> list[str]:
        if self.live:
            return ["exec", *options, self.id, *command]
        return super()._client_words(name, options, command)

    def _image(self) -> str:
        """Return the id of the container's snapshot. It is made on first use, and removed when this object is freed."""
        if not self._snapshot:
            printed = self.engine.call("commit", "--pause=false", "--change=LABEL bi100.fleet.snapshot=true", self.id)
            self._snapshot = printed.split()[-1]
            weakref.finalize(self, _remove_image, self.engine.command, self._snapshot)
        return self._snapshot

    def _end(self, name: str) -> None:
        if self.live:
            procs.end(procs.family(roots=(), marker=(_CHILD, name)), timeout=0)
        else:
            super()._end(name)

    def _has_just_ended(self) -> bool:
        """Return whether the container has stopped or restarted since it was inspected, as in a crash loop.

        If it has, `live` becomes False, so that later programs run in a snapshot.
        """
        if not self.live:
            return False
        started = self.record["State"]["StartedAt"]
        time.sleep(0.5)  # `inspect` shows the container's end a little after `exec` has failed
        self.refresh()
        self.live = self.live and self.record["State"]["StartedAt"] == started
        return not self.live

    def run(
        self, command: Sequence[str], context: Context, stdin: bytes | IO[bytes] = b"", timeout: float = 60
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a program. If our Python fails because the container ended meanwhile, run it again in a snapshot."""
        done = super().run(command, context, stdin, timeout)
        python_failed = command[0] == self.python and (done.returncode or not done.stdout)
        if python_failed and self._has_just_ended():
            return super().run(command, context, stdin, timeout)  # in a snapshot, this time
        return done

    def _mount_of(self, path: str) -> Mapping[str, Any]:
        """Return the innermost mount that holds the path. The container's root counts as one."""
        mounts = [{"Destination": "/", "RW": not self.record["HostConfig"]["ReadonlyRootfs"]}]
        for mount in self.record["Mounts"]:
            folder = mount["Destination"].rstrip("/")
            if f"{path}/".startswith(f"{folder}/"):
                mounts.append(mount)
        return max(mounts, key=lambda mount: len(str(mount["Destination"])))

    def writable(self, path: str) -> bool:
        return bool(self._mount_of(path)["RW"])

    def check_writable(self, paths: Iterable[str]) -> None:
        """Refuse a path that is read-only, or is itself a mount. The paths have their links resolved."""
        for path in paths:
            mount = self._mount_of(path)
            mount_point = mount["Destination"]
            if not mount["RW"] or mount_point == path:
                cause = "a read-only root" if mount_point == "/" else f"a mount at {mount_point} that can't be replaced"
                raise Refusal(f"{self.title} has {cause}, so it can't be patched in place. Bake an image instead.")

    def write(self, changes: Mapping[str, File | None]) -> None:
        if changes and self.live:
            request = {"changes": {path: files.encoded(file) for path, file in changes.items()}}
            blobs = [file.content for file in changes.values() if file and isinstance(file.content, Blob)]
            self._answer(files.program(), _ROOT, request, blobs)
        # This is no `else`. If the container ended during the write above, the files went only into a snapshot.
        if changes and not self.live:
            self._copy(changes)
        self._stats.clear()

    def _copy(self, changes: Mapping[str, File | None]) -> None:
        """Write files into a stopped container. `cp` can't delete, so a file to remove gets the content `TOMBSTONE`."""
        stats = self.stats(changes)
        self._note_leftovers(changes)
        by_mount: dict[str, list[tuple[FileStat, File]]] = {}
        for path, file in changes.items():
            if file or stats[path].file:
                # Podman writes into a volume only if the archive is unpacked at the volume's mount point.
                root = self._mount_of(stats[path].real)["Destination"]
                by_mount.setdefault(root, []).append((stats[path], file or File(TOMBSTONE, 0o644, uid=0, gid=0)))
        self._snapshot = ""
        for root, members in by_mount.items():
            self._unpack(files.archive(members, int(time.time()), root), root)

    def _unpack(self, archive: Iterable[Data], root: str) -> None:
        """Unpack an archive in `root`, and try several times in a container that restarts.

        podman's `cp` enters a container that it believes to be running, and fails if the container crashes meanwhile.
        """
        with files.spooled(archive) as tar:
            attempts = 10 if self.record.get("RestartCount") else 1
            for _ in range(attempts):
                tar.seek(0)
                done = self.engine.attempt("cp", "--archive=false", "-", f"{self.id}:{root}", stdin=tar)
                if not done.returncode:
                    return
        raise OSError(f"`{self.engine.name} cp` failed: {last_words(done).rstrip('.')}")

    def make_folders(self, modes: Mapping[str, int]) -> None:
        """Make folders with these modes.

        Each gets an empty file `.keep`, because deleting the last file in a folder would also remove the folder.
        """
        root = self._mount_of(max(modes, key=len))["Destination"]
        inside = {path: mode for path, mode in modes.items() if len(path) > len(root)}
        keepers = [(FileStat(file=None, real=f"{path}/.keep"), File(b"", 0o644, uid=0, gid=0)) for path in inside]
        self._unpack(files.archive(keepers, int(time.time()), root, inside), root)

    def tidy(self, paths: Iterable[str]) -> None:
        self._note_leftovers(paths)
        self.sweep()

    def _note_leftovers(self, paths: Iterable[str]) -> None:
        """Add these paths to those at which `sweep` looks for tombstones and staged files."""
        earlier = self.store.load("leftovers").get("paths", ())
        self.store.save("leftovers", {"paths": sorted({*earlier, *paths})})

    def sweep(self) -> None:
        """Remove the tombstones and staged files that had to stay while the container was stopped."""
        paths = self.store.load("leftovers").get("paths")
        if paths and self.live:
            self.ask(staged=paths, leftovers=paths, tombstone=TOMBSTONE.decode())
            if self.live:  # otherwise the container ended meanwhile, and only its snapshot was cleaned
                self.store.remove("leftovers")
