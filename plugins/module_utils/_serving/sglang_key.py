"""A launcher that starts an SGLang server with the API key from VLLM_API_KEY, without showing the key in `ps`.

SGLang reads no variable for its key, and `ps` would show a flag. The only other way is its one `--config` file. So this
program writes the site's settings and the key to an unlinked file, which disappears with the server. Its source is sent
to the engine's interpreter as text.
"""

from __future__ import annotations

import contextlib
import glob
import importlib
import os
import re
import sys
import tempfile
import time
from typing import Sequence

# A variable of the server that holds the path of the site's own --config file, which ours replaces.
OWN_CONFIG = "BI100_SGLANG_CONFIG"
# SGLang wants a file name that ends in .yaml, so it gets our file through a symlink with this prefix.
_LINKS = "/dev/shm/bi100-"
# SGLang follows its link only while it parses its command, so a link of this age is no longer needed.
_LINK_SECONDS = 3600


def handed_a_key(command: Sequence[str]) -> bool:
    """Return whether this launcher started the server, which shows in its command naming one of our links."""
    return any(word.startswith(_LINKS) for word in command)


def as_given(command: Sequence[str], own_config: str) -> list[str]:
    """Return a running server's command with the site's --config file, or none, in place of ours.

    The command must be usable for another start, and no other process can open our file.
    """
    words = list(command)
    for at, word in enumerate(command):
        if word.startswith(_LINKS):
            words[at - 1 : at + 1] = ["--config", own_config] if own_config else []
    return words


def remove_link(pid: int, command: Sequence[str]) -> None:
    """Remove the link of a server that is about to be stopped. It may be in a container."""
    for word in filter(_is_link_name, command):
        with contextlib.suppress(OSError):
            os.unlink(f"/proc/{pid}/root{word}")


def _remove_old_links() -> None:
    """Remove the links that are left from servers which crashed, or which someone else stopped."""
    for path in filter(_is_link_name, glob.glob(f"{_LINKS}*")):
        with contextlib.suppress(OSError):  # it is another user's, or has just gone
            if time.time() - os.lstat(path).st_mtime > _LINK_SECONDS:
                os.unlink(path)


def _is_link_name(path: str) -> bool:
    return bool(re.fullmatch(re.escape(_LINKS) + "[0-9a-f]{16}[.]yaml", path))


def main() -> None:
    """Write the site's settings and the key to an unlinked file, and exec the server with that as its --config."""
    yaml = importlib.import_module("yaml")
    command = sys.argv[1:]
    settings: dict[str, object] = {}
    at = len(command)
    if "--config" in command:
        at = command.index("--config")
        os.environ[OWN_CONFIG] = command[at + 1]
        with open(command[at + 1], "rb") as own:
            settings = yaml.safe_load(own) or {}
    _remove_old_links()
    with tempfile.TemporaryFile("w", dir="/dev/shm") as file:
        yaml.safe_dump({**settings, "api-key": os.environ["VLLM_API_KEY"]}, file, sort_keys=False)
        file.flush()
        os.set_inheritable(file.fileno(), True)
        link = f"{_LINKS}{os.urandom(8).hex()}.yaml"
        os.symlink(f"/proc/self/fd/{file.fileno()}", link)
        command[at : at + 2] = ["--config", link]
        os.execvp(command[0], command)


if __name__ == "__main__":
    main()
