"""A program for the engine's interpreter, which becomes an SGLang server that wants the key in VLLM_API_KEY.

SGLang reads no variable, and `ps` would show its flag. That leaves its one `--config` file, so the key joins the
site's settings in a file that has no name and ends with the server. Its source is sent as text.
"""

from __future__ import annotations

import importlib
import os
import sys
import tempfile


def main() -> None:
    yaml = importlib.import_module("yaml")
    command = sys.argv[1:]
    settings: dict[str, object] = {}
    if "--config" in command:
        at = command.index("--config")
        with open(command[at + 1], "rb") as own:
            settings = yaml.safe_load(own) or {}
        del command[at : at + 2]
    with tempfile.TemporaryFile("w", dir="/dev/shm") as file:
        yaml.safe_dump({**settings, "api-key": os.environ["VLLM_API_KEY"]}, file, sort_keys=False)
        file.flush()
        os.set_inheritable(file.fileno(), True)
        link = f"/dev/shm/bi100-{os.urandom(8).hex()}.yaml"  # SGLang insists on the suffix
        os.symlink(f"/proc/self/fd/{file.fileno()}", link)
        os.execvp(command[0], [*command, "--config", link])


if __name__ == "__main__":
    main()
