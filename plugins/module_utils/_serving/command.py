"""Find the server in a command line. What its flags mean is for the engine to say: see `facts`."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field
from typing import Sequence

from .._base.errors import Refusal

ENGINES = ("vllm", "sglang")
DEFAULT_PORT = 8000
_SGLANG_PORT = 30000
FLAG = re.compile(r"--?[A-Za-z]")
# A word that counts as the next option. It is narrower than FLAG, so that a value such as `-Xyz` stays a value.
_NO_VALUE = re.compile(r"--?[a-z]")
# Module names. `_SERVER` matches the engines' servers. `_PROGRAM` matches their command-line programs, which start a
# server only when the next word is `serve`.
_SERVER = re.compile(r"vllm\.entrypoints\.[\w.]*api_server(\.entry)?|sglang\.launch_server")
_PROGRAM = re.compile(r"vllm(\.scripts|\.entrypoints\.cli\.main)?|sglang(\.cli\.main)?")
_FILE = re.compile(r"(.*/)?((vllm|sglang)/[\w/]+)\.py|(.*/)?(vllm|sglang)")
_INTERPRETER = re.compile(r"(.*/)?(python[\d.]*|(ba|da|z)?sh)")
_OPERATOR = re.compile(r"&|&&|\||\|\||;|<|[\d&]?>>?(&\d|[\w/.~-]*)")


@dataclass(frozen=True)
class Flag:
    """One flag of a command line."""

    index: int  # of its word
    written: str  # its name, as the command spells it
    attached: str | None  # what follows `=` in the same word
    following: list[str] = field(default_factory=list)  # the words up to the next flag

    @property
    def name(self) -> str:
        """Its name with hyphens, for which the engines also take underscores."""
        return self.written.replace("_", "-")

    @property
    def values(self) -> list[str]:
        return self.following if self.attached is None else [self.attached, *self.following]


def split_flags(command: Sequence[str]) -> list[Flag]:
    """Return a command's flags in their order, with those that it repeats."""
    given: list[Flag] = []
    for index, word in enumerate(command):
        if FLAG.match(word):
            name, equals, value = word.partition("=")
            given.append(Flag(index, name, value if equals else None))
        elif given:
            given[-1].following.append(word)
    return given


def position(command: Sequence[str], name: str) -> tuple[slice, str] | None:
    """Return the slice of the command that holds an option's last use, and its value. None if it has no such option."""
    matching = [flag for flag in split_flags(command) if flag.name == name]
    if not matching:
        return None
    flag = matching[-1]
    after = flag.index + 1
    if flag.attached is None and after < len(command) and not _NO_VALUE.match(command[after]):
        return slice(flag.index, after + 1), command[after]
    return slice(flag.index, after), flag.attached or ""


def flags(command: Sequence[str]) -> dict[str, list[str]]:
    """Return the values of each flag. If a flag is repeated, its last use counts, as it does for the server."""
    return {flag.name: flag.values for flag in split_flags(command)}


def option(command: Sequence[str], name: str) -> str:
    """Return an option's value, or nothing if the command doesn't give one."""
    given = position(command, name)
    return given[1] if given else ""


def inner(command: Sequence[str]) -> list[str]:
    """Return the words inside `sh -c '...'`, or the command itself if it has no such form."""
    try:
        shell = len(command) > 1 and re.fullmatch(r"-[eilux]*c", command[-2])
        return shlex.split(command[-1].replace("\\\n", "")) if shell else list(command)
    except ValueError:
        return list(command)


def default_port(command: Sequence[str]) -> int:
    return _SGLANG_PORT if serves_sglang(command) else DEFAULT_PORT


def port(command: Sequence[str]) -> int | None:
    """Return the port that a command's words show, or None. This is for when the engine hasn't told us its port."""
    value = option(command, "--port")
    if value and not value.isdecimal():
        raise Refusal(f"The server's command has --port {value!r}, which is not a whole number.")
    value = value or option(inner(command), "--port")
    if not value and serves_sglang(inner(command)) and not option(inner(command), "--config"):
        return _SGLANG_PORT
    return int(value) if value.isdecimal() else None


def as_module(word: str) -> str:
    """Return the module's name for a word such as `vllm.x`, `-mvllm.x`, `/path/vllm/x.py` or `/bin/vllm`."""
    if file := _FILE.fullmatch(word):
        return file[5] or file[2].replace("/", ".")
    return word[2:] if word.startswith("-m") else word


def _from_entry(words: Sequence[str]) -> list[str]:
    """Return the words from the engine's entry point on, or nothing if they have none."""
    for index, word in enumerate(words):
        module = as_module(word)
        if _SERVER.fullmatch(module) or (_PROGRAM.fullmatch(module) and "serve" in words[index + 1 : index + 2]):
            return [module if word.startswith("-m") else word, *words[index + 1 :]]
    return []


def engine(command: Sequence[str]) -> str:
    """Return `vllm` or `sglang` where the command has that engine's entry point, and else nothing."""
    words = _from_entry(command)
    return as_module(words[0]).partition(".")[0] if words else ""


def is_vllm(command: Sequence[str]) -> bool:
    """Return whether the command serves vLLM, or runs another of its entry points."""
    if named := engine(command):
        return named == "vllm"
    return any(re.search(r"(^|/)vllm($|\.entrypoints\.|/entrypoints/)", word) for word in command)


def serves_sglang(command: Sequence[str]) -> bool:
    return engine(command) == "sglang"


def names_engine(command: Sequence[str]) -> bool:
    """Return whether a command runs any part of vLLM or SGLang."""
    return is_vllm(command) or serves_sglang(command) or any(word.startswith("sglang.") for word in command)


def server_words(command: Sequence[str]) -> list[str]:
    """Return the engine's entry point and its arguments, or [] if the command doesn't show them.

    That is so for a wrapper script, and for a shell command with variables, several commands or redirections.
    """
    words = inner(command)
    through_shell = words != list(command)
    if through_shell:
        expands_or_continues = re.search(r"[$`;\n]", command[-1].replace("\\\n", ""))
        has_operator = any(_OPERATOR.fullmatch(word) for word in words)
        if expands_or_continues or has_operator:
            return []
    return _from_entry(words)


def is_python(command: Sequence[str]) -> bool:
    """Return whether a process's command runs Python: its program's name begins with `python`, `vllm` or `sglang`."""
    return bool(command) and os.path.basename(command[0]).startswith(("python", *ENGINES))


def of_process(command: Sequence[str]) -> list[str]:
    """Return the engine's entry point and its arguments from a running process's command, or [] for no server.

    A site's own Python program with a `--model` is assumed to embed vLLM and to take its flags. Its entry point is
    returned as "".
    """
    if not is_python(command):
        return []
    embeds = option(command, "--model") and not any("sglang" in word for word in command)
    return server_words(command) or (["", *command[1:]] if embeds else [])


def script(command: Sequence[str]) -> str:
    """Return the path of the site's own script that a command may run, or "" if it runs none."""
    words = [word for word in inner(command) if word not in ("exec", "nohup")]
    if not words:
        return ""
    if _INTERPRETER.fullmatch(words[0]):
        program = next((word for word in words[1:] if word in ("-m", "-c") or not word.startswith("-")), "")
    elif "/" in words[0]:
        program = words[0]
    else:
        return ""
    # `engine` recognises the programs `vllm` and `sglang` only when `serve` follows, so we add that word.
    if program.startswith("-") or is_vllm([program]) or engine([program, "serve"]):
        return ""
    return program


def check_needs_no_shell(command: Sequence[str]) -> None:
    """Refuse a command that sets a variable, redirects or pipes, since no shell will read it."""
    variable = re.match(r"([A-Za-z_]\w*)=", command[0])
    if variable:
        raise Refusal(f"bi100_service_command begins by setting {variable[1]}. Put that in bi100_service_env.")
    if operators := [word for word in command if _OPERATOR.fullmatch(word)]:
        raise Refusal(
            f"bi100_service_command has `{operators[0]}`, and no shell reads it. Give the server's command alone: it "
            "is put in the background and logged for you."
        )


def will_serve(process: Sequence[str], on_port: int, wanted: Sequence[str]) -> bool:
    """Return whether a live process is an engine that is to listen on that port, as far as its command shows."""
    words = server_words(process) if of_process(process) else []
    if not words:
        return False
    if words[1:] == server_words(wanted)[1:]:
        return True
    default = "" if option(process, "--config") else str(default_port(words))
    return (option(process, "--port") or default) == str(on_port)
