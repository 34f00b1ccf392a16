"""Keep secrets out of everything that a module returns."""

from __future__ import annotations

import re
from typing import Any, Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

MASK = "********"
_WORDS = "KEY|APIKEY|TOKEN|SECRET|PASS|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?"
_SECRET_NAME = re.compile(rf"(^|_)({_WORDS})(_|$)|PASSWORD|_PWD$|_AUTH$", re.I)
_SECRET_FLAG = re.compile(rf"--(?:[\w-]{{0,40}}[-_])?(?:{_WORDS})", re.I)
# In free text only names that end in such a word count, and few in small letters: diffs have `key=` and `eos_token=`.
_NAME = (
    rf"(?:[A-Z0-9_]{{0,60}}(?:_(?:{_WORDS}|PWD)|PASSWORD)"
    r"|(?i:(?:api|hf|auth|access|secret)_(?:key|token)|(?:\w{0,40}_)?(?:password|passwd|secret)))"
)
_VALUE = r"""('[^'\n]*'|"[^"\n]*"|[^\s,)]+)"""
_IN_ADDRESS = re.compile(r"(://[^\s/:@]{0,200}:)([^\s/]{1,200})(?=@)")
_IN_TEXT = (
    re.compile(rf"""({_SECRET_FLAG.pattern}(?:=| +|['"], ))(?!-){_VALUE}""", re.I),
    re.compile(rf"""(\b{_NAME}(?:=|['"]: )){_VALUE}"""),
    re.compile(r"(\bBearer )([\w.~+/=-]+)"),
    _IN_ADDRESS,
)
_TEXT_FIELDS = ("msg", "reason", "prepared", "message", "module_stderr")


def is_secret(name: str) -> bool:
    """Whether a variable or a flag of that name holds a secret."""
    return bool(_SECRET_FLAG.fullmatch(name) if name.startswith("-") else _SECRET_NAME.search(name))


def _of_secret_flags(words: Sequence[Any]) -> Iterator[bool]:
    """Whether each word is such a flag's value. Newer vLLM takes several after --api-key."""
    flag = ""
    for word in map(str, words):
        yield bool(flag) and word[:1] != "-"
        several = flag.replace("_", "-") == "--api-key" and word[:1] != "-"
        flag = flag if several else word if _SECRET_FLAG.fullmatch(word) else ""


def secrets_in(env: Mapping[str, Any], command: Sequence[str] = ()) -> list[str]:
    """Values to mask wherever they turn up, as when a server prints one without its name."""
    found = [str(value).strip() for name, value in env.items() if _SECRET_NAME.search(name)]
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    found += [word for word, hidden in zip(words, _of_secret_flags(words)) if hidden]
    passwords = [match[2] for each in (*env.values(), *words) for match in _IN_ADDRESS.finditer(str(each))]
    return [value for value in (*found, *passwords, *map(unquote, passwords)) if len(value) > 3]


def without_colours(log: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", log)


def text(message: str, secrets: Iterable[str] = ()) -> str:
    message = without_colours(message)  # they could hide a secret's name
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = message.replace(secret, MASK).replace(repr(secret)[1:-1], MASK)
    for pattern in _IN_TEXT:
        message = pattern.sub(rf"\1{MASK}", message)
    return message


def deep(value: Any, secrets: Iterable[str] = ()) -> Any:
    """Mask all text in any JSON, and the values of secret variables and flags however short they are."""
    secrets = list(secrets)
    if isinstance(value, dict):
        hidden = {name for name in value if name.isupper() and is_secret(name)}
        hidden |= {"value"} if is_secret(str(value.get("name", ""))) else set()  # as Kubernetes lists variables
        return {name: MASK if name in hidden else deep(item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [MASK if hidden else deep(item, secrets) for hidden, item in zip(_of_secret_flags(value), value)]
    return text(value, secrets) if isinstance(value, str) else value


def result(value: Any, secrets: list[str], key: str = "") -> Any:
    """Mask the free text in a result. Names and hashes stay whole, even where a short secret happens to be in one."""
    if isinstance(value, dict):
        return {name: result(item, secrets, name) for name, item in value.items()}
    if isinstance(value, list):
        return [result(item, secrets, key) for item in value]
    return text(value, secrets) if isinstance(value, str) and key in _TEXT_FIELDS else value
