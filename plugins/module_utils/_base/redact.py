"""Keep secrets out of everything that a module returns."""

from __future__ import annotations

import re
from typing import Any, Iterable, Mapping

MASK = "********"
_SECRET_NAME = re.compile(r"(^|_)(KEY|APIKEY|TOKEN|SECRET|PASSWORD|PASSWD)(_|$)", re.I)
_KEY_IN_TEXT = re.compile(r"""(--api[-_]key[= ]+|\bapi_key=)('[^']*'|"[^"]*"|[^\s,)]+)""")
_TEXT_FIELDS = ("msg", "reason", "prepared", "message")


def secrets_in(env: Mapping[str, Any]) -> list[str]:
    values = (str(value) for name, value in env.items() if _SECRET_NAME.search(name))
    return [value for value in values if len(value) > 3]


def text(message: str, secrets: Iterable[str] = ()) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = message.replace(secret, MASK).replace(repr(secret)[1:-1], MASK)
    return _KEY_IN_TEXT.sub(rf"\1{MASK}", message)


def result(value: Any, secrets: list[str], key: str = "") -> Any:
    """Mask the free text in a result. Names and hashes stay whole, even where a short secret happens to be in one."""
    if isinstance(value, dict):
        return {name: result(item, secrets, name) for name, item in value.items()}
    if isinstance(value, list):
        return [result(item, secrets, key) for item in value]
    return text(value, secrets) if isinstance(value, str) and key in _TEXT_FIELDS else value
