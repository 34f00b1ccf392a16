"""The settings in a container: those of the inventory that baked the image, and BI100_<NAME> in the environment."""

from __future__ import annotations

import errno
import json
import os
import pkgutil
import re
import ssl
from typing import Any, Mapping, Sequence

from .._base import redact
from .._base.errors import Refusal
from .._base.names import RUNTIME

CARRIED = "settings.json"  # beside this file, in the program's zip
_MAX_PEM = 1 << 20
_TRUTH = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_WANTED = {
    "bool": "true or false",
    "int": "a whole number from 0 up",
    "float": "a number from 0 up",
    "dict": "a JSON object",
    "list": "a JSON list",
}


def _carried() -> dict[str, Any]:
    """Return what was baked into the program: the settings' `values`, and the specs of the `variables`."""
    return dict(json.loads(pkgutil.get_data(str(__package__), CARRIED) or b""))


def variable(name: str) -> str:
    """Return the name of the environment variable for a setting."""
    return f"BI100_{name.upper()}"


def _parse_or_none(text: str, kind: str) -> Any:
    """Return the parsed text, or None if it can't be parsed. The caller must check that the value is of `kind`."""
    try:
        if kind == "bool":
            return _TRUTH[text.lower()]
        if kind == "float":
            return float(text)
        return json.loads(text)
    except (ValueError, KeyError, RecursionError):
        return None


def parse(name: str, text: str, spec: Mapping[str, Any]) -> Any:
    """Return a variable's text as the setting with that argument spec, or refuse it."""
    kind = spec["type"]
    choices = spec.get("choices")
    if choices and text.lower() not in choices:
        raise Refusal(f"{variable(name)} is {text!r}. The choices are: {', '.join(choices)}.")
    if kind not in _WANTED:
        return text.lower() if choices else text
    if spec.get("elements") == "str" and not text.startswith("["):
        return [name.strip() for name in text.split(",")]
    value = _parse_or_none(text, kind)
    is_valid = type(value).__name__ == kind
    if is_valid and kind in ("int", "float"):
        is_valid = 0 <= value < 1e9
    if not is_valid:
        raise Refusal(f"{variable(name)} must be {_WANTED[kind]}, not {text[:80]!r}.")
    return value


def values() -> dict[str, Any]:
    """Return every setting: the baked ones, overridden by the environment.

    An empty variable counts as unset, because Compose passes an unset variable on as an empty one.
    """
    carried = _carried()
    texts = {name: os.environ.get(variable(name), "").strip() for name in carried["variables"]}
    given = {name: parse(name, text, carried["variables"][name]) for name, text in texts.items() if text}
    authority = {"tls_pem": _certificates(given["tls_ca"])} if "tls_ca" in given else {}
    return {**carried["values"], **given, **authority}


def _certificates(path: str) -> str:
    """Return the PEM certificates in a file, and refuse a file that has none."""
    try:
        with open(path, "rb") as file:
            # Other bytes than ASCII are dropped. They can only belong to a byte order mark or a comment.
            text = file.read(_MAX_PEM).decode("ascii", errors="ignore")
        ssl.create_default_context(cadata=text or " ")
    except OSError as error:
        raise Refusal(f"BI100_TLS_CA names {path}, which is no readable file of PEM certificates: {error}.") from None
    return text


def message_for_user(error: object, command: Sequence[str] = ()) -> str:
    """Return an error's message for the container's user, without secrets.

    Each setting `bi100_name` that a variable can set is rewritten as `BI100_NAME`. An error in writing to the runtime
    folder gets advice on mounting one.
    """
    text = str(error)
    settable = _carried()["variables"]
    if isinstance(error, OSError):
        in_runtime_folder = any(RUNTIME in str(path) for path in (error.filename, error.filename2))
        unwritable = error.errno in (errno.EROFS, errno.EACCES) and in_runtime_folder
        text += f". Mount a folder at {RUNTIME} that this user can write." if unwritable else "."

    def as_variable(match: re.Match[str]) -> str:
        return variable(match[1]) if match[1] in settable else match[0]

    text = re.sub(r"\bbi100_(\w+)", as_variable, text)
    return redact.text(text, redact.secrets_in(os.environ, command))
