"""Run programs on a throwaway copy of the host, which is made of private namespaces."""

from __future__ import annotations

import inspect
import shutil
import subprocess
import sys
import tempfile
from typing import Any, Sequence

from .._base.errors import Refusal
from .._base.machine import PATH, Context, Machine, last_words
from . import enclosure

_PRIVATE = ("--mount", "--propagation=private", "--pid", "--net", "--ipc", "--uts", "--fork", "--kill-child")


class Namespaces(Machine):
    """A machine whose programs see the host's files, but none of its processes, cards or network.

    What a program writes is discarded when the program ends. The constructor makes a trial run, and refuses a node on
    which that fails.
    """

    def __init__(self) -> None:
        self._unshare = shutil.which("unshare", path=PATH)
        if not self._unshare:
            raise Refusal("Nothing can run apart from this node without the program `unshare`. Install util-linux.")
        self._scratch = tempfile.TemporaryDirectory(prefix="bi100-")
        done = self.run([sys.executable, "-I", "-S", "-c", ""], Context())
        if done.returncode:
            raise Refusal(
                f"This node can't make private namespaces with an overlay of its files: {last_words(done)} That takes "
                "root, so set ansible_become. If the node is a container, reach it through its host, with "
                "bi100_container."
            )

    def spawn(self, command: Sequence[str], context: Context, **streams: Any) -> subprocess.Popen[bytes]:
        enter = [sys.executable, "-I", "-S", "-c", inspect.getsource(enclosure), self._scratch.name]
        return super().spawn([str(self._unshare), *_PRIVATE, *enter, *command], Context(context.env), **streams)
