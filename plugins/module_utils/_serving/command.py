"""Find the server in a command line. What its flags mean is for the engine to say: see `facts`."""

from __future__ import annotations

import os
import re
import shlex
from typing import Sequence

from .._base.errors import Refusal

ENGINES = ("vllm", "sglang")
DEFAULT_PORT, _SGLANG_PORT = 8000, 30000
FLAG = re.compile(r"--?[A-Za-z]")
# As modules: each engine's servers, and its programs, which `serve` must follow.
_SERVER = re.compile(r"vllm\.entrypoints\.[\w.]*api_server(\.entry)?|sglang\.launch_server")
_PROGRAM = re.compile(r"vllm(\.scripts|\.entrypoints\.cli\.main)?|sglang(\.cli\.main)?")
_FILE = re.compile(r"(.*/)?((vllm|sglang)/[\w/]+)\.py|(.*/)?(vllm|sglang)")
_INTERPRETER = re.compile(r"(.*/)?(python[\d.]*|(ba|da|z)?sh)")
_OPERATOR = re.compile(r"&|&&|\||\|\||;|<|[\d&]?>>?(&\d|[\w/.~-]*)")


def position(command: Sequence[str], name: str) -> tuple[slice, str] | None:
    """The words that give an option last, and its value."""
    for at in reversed(range(len(command))):
        option, equals, value = command[at].partition("=")
        if option.replace("_", "-") == name:
            follows = not equals and at + 1 < len(command) and not re.match(r"--?[a-z]", command[at + 1])
            return slice(at, at + 1 + follows), command[at + 1] if follows else value
    return None


def flags(command: Sequence[str]) -> dict[str, list[str]]:
    """Return the words that follow each flag. As for the server, the last of two counts."""
    values: dict[str, list[str]] = {}
    last: list[str] = []
    for word in command:
        if FLAG.match(word):
            name, equals, value = word.partition("=")
            last = values[name.replace("_", "-")] = [value] if equals else []
        else:
            last.append(word)
    return values


def option(command: Sequence[str], name: str) -> str:
    found = position(command, name)
    return found[1] if found else ""


def inner(command: Sequence[str]) -> list[str]:
    """The words of a shell's `-c`, or else the command itself."""
    try:
        shell = len(command) > 1 and re.fullmatch(r"-[eilux]*c", command[-2])
        return shlex.split(command[-1].replace("\\\n", "")) if shell else list(command)
    except ValueError:
        return list(command)


def default_port(command: Sequence[str]) -> int:
    return _SGLANG_PORT if serves_sglang(command) else DEFAULT_PORT


def port(command: Sequence[str]) -> int | None:
    """For a server that can't be asked, or hasn't been."""
    value = option(command, "--port")
    if value and not value.isdecimal():
        raise Refusal(f"The server's command has --port {value!r}, which is not a whole number.")
    value = value or option(inner(command), "--port")
    if not value and serves_sglang(inner(command)) and not option(inner(command), "--config"):
        return _SGLANG_PORT
    return int(value) if value.isdecimal() else None


def as_module(word: str) -> str:
    """Return the module that a word names, which Python takes after `-m`, joined to it, or as its file."""
    if file := _FILE.fullmatch(word):
        return file[5] or file[2].replace("/", ".")
    return word[2:] if word.startswith("-m") else word


def _from_entry(words: Sequence[str]) -> list[str]:
    for at, word in enumerate(words):
        module = as_module(word)
        if _SERVER.fullmatch(module) or (_PROGRAM.fullmatch(module) and "serve" in words[at + 1 : at + 2]):
            return [module if word.startswith("-m") else word, *words[at + 1 :]]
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
    return is_vllm(command) or serves_sglang(command) or any(word.startswith("sglang.") for word in command)


def server_words(command: Sequence[str]) -> list[str]:
    """The engine's entry point and its arguments. Nothing where only running the command would show them."""
    words = inner(command)
    through_shell = words != list(command)
    if through_shell and (
        re.search(r"[$`;\n]", command[-1].replace("\\\n", "")) or any(map(_OPERATOR.fullmatch, words))
    ):
        return []
    return _from_entry(words)


def is_python(command: Sequence[str]) -> bool:
    """Return whether a live process runs Python, by that name or an engine's."""
    return bool(command) and os.path.basename(command[0]).startswith(("python", *ENGINES))


def of_process(command: Sequence[str]) -> list[str]:
    """The same of a live Python. A site's own program with a `--model` is taken to have the server's flags."""
    if not is_python(command):
        return []
    embeds = option(command, "--model") and not any("sglang" in word for word in command)
    return server_words(command) or (["", *command[1:]] if embeds else [])


def script(command: Sequence[str]) -> str:
    """The file that a command may run as a script of the site's own."""
    words = [word for word in inner(command) if word not in ("exec", "nohup")]
    if words and _INTERPRETER.fullmatch(words[0]):
        found = next((word for word in words[1:] if word in ("-m", "-c") or not word.startswith("-")), "-")
    else:
        found = words[0] if words and "/" in words[0] else "-"
    return "" if found.startswith("-") or is_vllm([found]) or engine([found, "serve"]) else found


def check_needs_no_shell(command: Sequence[str]) -> None:
    variable = re.match(r"([A-Za-z_]\w*)=", command[0])
    if variable:
        raise Refusal(f"bi100_service_command begins by setting {variable[1]}. Put that in bi100_service_env.")
    for word in filter(_OPERATOR.fullmatch, command):
        raise Refusal(
            f"bi100_service_command has `{word}`, and no shell reads it. Give the server's command alone: it is put "
            "in the background and logged for you."
        )


def will_serve(process: Sequence[str], on_port: int, wanted: Sequence[str]) -> bool:
    """Whether a live process is an engine that is to listen on that port, as far as its command line shows."""
    words = server_words(process) if of_process(process) else []
    if words and words[1:] == server_words(wanted)[1:]:
        return True
    if not words:
        return False
    default = "" if option(process, "--config") else str(default_port(words))
    return (option(process, "--port") or default) == str(on_port)
