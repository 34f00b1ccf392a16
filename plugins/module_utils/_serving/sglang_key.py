"""A program for the engine's interpreter, which becomes an SGLang server that wants the key in VLLM_API_KEY.

SGLang reads no variable, and `ps` would show its flag. That leaves its one `--config` file, so the key joins the
site's settings in a file that has no name and ends with the server. Its source is sent as text.
"""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from typing import Sequence

OWN_CONFIG = "BI100_SGLANG_CONFIG"  # in the server's environment: the site's own file, which ours replaces
_LINKS = "/dev/shm/bi100-"


def handed_a_key(command: Sequence[str]) -> bool:
    return any(word.startswith(_LINKS) for word in command)


def as_given(command: Sequence[str], own_config: str) -> list[str]:
    """Return a live server's command as it was before `main` put in our file, which no other process can open."""
    words = list(command)
    for at, word in enumerate(command):
        if word.startswith(_LINKS):
            words[at - 1 : at + 1] = ["--config", own_config] if own_config else []
    return words


def main() -> None:
    yaml = importlib.import_module("yaml")
    command = sys.argv[1:]
    settings: dict[str, object] = {}
    at = len(command)
    if "--config" in command:
        at = command.index("--config")
        os.environ[OWN_CONFIG] = command[at + 1]
        with open(command[at + 1], "rb") as own:
            settings = yaml.safe_load(own) or {}
    with tempfile.TemporaryFile("w", dir="/dev/shm") as file:
        yaml.safe_dump({**settings, "api-key": os.environ["VLLM_API_KEY"]}, file, sort_keys=False)
        file.flush()
        os.set_inheritable(file.fileno(), True)
        link = f"{_LINKS}{os.urandom(8).hex()}.yaml"  # SGLang insists on the suffix
        os.symlink(f"/proc/self/fd/{file.fileno()}", link)
        command[at : at + 2] = ["--config", link]
        os.execvp(command[0], command)


if __name__ == "__main__":
    main()
