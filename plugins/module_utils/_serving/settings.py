"""The settings that say how a server is run."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from typing import Any, Mapping

from .._base.errors import Refusal


@dataclass(frozen=True, repr=False)
class ServiceSettings:
    """The `bi100_` settings of a server. There is no repr, since they include secrets."""

    python: str
    env: Mapping[str, Any]
    api_key: str | None
    service_manager: str
    service_command: object
    service_env: Mapping[str, Any]
    service_dir: str
    service_user: str | None
    service_port: int | None
    service_address: str
    service_take_over: bool
    service_unit: str
    service_start_command: object
    service_stop_command: object
    service_log: str | None
    load_timeout: float
    stop_timeout: float


@dataclass(frozen=True)
class Trust:
    """What a server with TLS is verified against. The controller reads `tls_pem` from `bi100_tls_ca`."""

    tls_pem: str = ""
    tls_name: str | None = None


def words(value: Any, name: str) -> list[str]:
    """Return the words of the setting of that name, which is a list or a command line."""
    try:
        if isinstance(value, str):
            listed = shlex.split(value.replace("\\\n", ""))  # a backslash at a line's end continues it
        else:
            listed = [text(word) for word in value or ()]
    except (ValueError, TypeError) as error:
        raise Refusal(f"bi100_{name} is neither a list of words nor a command line: {error}.") from None
    if any("\0" in word for word in listed):
        raise Refusal(f"bi100_{name} holds a NUL character.")
    return listed


def text(value: object) -> str:
    """Return a setting's value as a word, with booleans as YAML writes them."""
    if isinstance(value, (dict, list)):
        raise TypeError("it holds a list or a mapping where text belongs")
    return str(value).lower() if isinstance(value, bool) else str(value)
