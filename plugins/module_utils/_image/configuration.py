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
    return dict(json.loads(pkgutil.get_data(str(__package__), CARRIED) or b""))


def variable(name: str) -> str:
    return f"BI100_{name.upper()}"


def parse(name: str, text: str, spec: Mapping[str, Any]) -> Any:
    """A variable's text, as the setting with that argument spec."""
    kind, choices = spec["type"], spec.get("choices")
    if choices and text.lower() not in choices:
        raise Refusal(f"{variable(name)} is {text!r}. The choices are: {', '.join(choices)}.")
    if kind not in _WANTED:
        return text.lower() if choices else text
    try:
        value: Any = _TRUTH[text.lower()] if kind == "bool" else float(text) if kind == "float" else json.loads(text)
    except (ValueError, KeyError, RecursionError):
        value = None
    if type(value).__name__ != kind or (kind in ("int", "float") and not 0 <= value < 1e9):
        raise Refusal(f"{variable(name)} must be {_WANTED[kind]}, not {text[:80]!r}.")
    return value


def values() -> dict[str, Any]:
    """An empty variable counts as unset, which is how Compose passes on one that is."""
    carried = _carried()
    texts = {name: os.environ.get(variable(name), "").strip() for name in carried["variables"]}
    given = {name: parse(name, text, carried["variables"][name]) for name, text in texts.items() if text}
    authority = {"tls_pem": _certificates(given["tls_ca"])} if "tls_ca" in given else {}
    return {**carried["values"], **given, **authority}


def _certificates(path: str) -> str:
    try:
        with open(path, "rb") as file:
            text = file.read(_MAX_PEM).decode("ascii", errors="ignore")  # a byte order mark or a comment may be more
        ssl.create_default_context(cadata=text or " ")
    except OSError as error:
        raise Refusal(f"BI100_TLS_CA names {path}, which is no readable file of PEM certificates: {error}.") from None
    return text


def worded(error: object, command: Sequence[str] = ()) -> str:
    """A message without secrets, which names variables where the node's code names the inventory's settings."""
    text, names = str(error), _carried()["variables"]
    if isinstance(error, OSError):
        unwritable = error.errno in (errno.EROFS, errno.EACCES) and RUNTIME in text
        text += f". Mount a folder at {RUNTIME} that this user can write." if unwritable else "."
    text = re.sub(r"\bbi100_(\w+)", lambda found: variable(found[1]) if found[1] in names else found[0], text)
    return redact.text(text, redact.secrets_in(os.environ, command))
