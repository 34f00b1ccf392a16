"""Tell which parts of a variable's value came out of a vault, or from a variable that is named like a secret."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...module_utils._base import redact
from ...module_utils._base.errors import Refusal
from .ansible_internals import is_encrypted_file, is_encrypted_string, source_file

_LONG = 8


def parts(written: Any, resolved: Any, raw: Mapping[str, Any], resolve: Callable[[str], Any]) -> Iterator[str]:
    """Yield the secret texts in `resolved`, which Ansible made of `written`. `raw` has all variables as written."""
    if isinstance(written, dict) and isinstance(resolved, dict):
        for name, value in written.items():
            yield from parts(value, resolved.get(name), raw, resolve)
    elif isinstance(written, list) and isinstance(resolved, list) and len(written) == len(resolved):
        for value, became in zip(written, resolved, strict=True):
            yield from parts(value, became, raw, resolve)
    elif is_encrypted_string(written):
        yield from _texts(resolved)
    elif _is_encrypted(written):  # with its whole file, which may also hold every word of a command
        yield from filter(_is_long, _texts(resolved))
    elif names := [name for name in _read_by(written) if _is_secret(name, raw, frozenset())]:
        sources = [text for name in names if name in raw for text in _parts_of(name, raw, resolve)]
        whole = list(_texts(resolved))
        came_through = [source for source in sources if any(source in text for text in whole)]
        yield from came_through or whole  # a filter or a lookup has made something else of it


def _is_long(text: str) -> bool:
    return len(text) >= _LONG and not text.startswith("--")


def reads_a_secret(written: Any, raw: Mapping[str, Any], seen: frozenset[str] = frozenset()) -> bool:
    """Return whether any part is encrypted, or is a template that reads what is secret."""
    if isinstance(written, (dict, list)):
        items = written.values() if isinstance(written, dict) else written
        return any(reads_a_secret(each, raw, seen) for each in items)
    return _is_encrypted(written) or any(_is_secret(name, raw, seen) for name in _read_by(written) - seen)


def _is_secret(name: str, raw: Mapping[str, Any], seen: frozenset[str]) -> bool:
    return _is_named_so(name) or reads_a_secret(raw.get(name), raw, seen | {name})


def _is_named_so(name: str) -> bool:
    return "vault" in name or redact.is_secret(name)


def _parts_of(name: str, raw: Mapping[str, Any], resolve: Callable[[str], Any]) -> Iterator[str]:
    with contextlib.suppress(Refusal):  # the template may not have needed it
        value = resolve(name)
        others = {each: written for each, written in raw.items() if each != name}
        yield from _texts(value) if _is_named_so(name) else parts(raw[name], value, others, resolve)


def _read_by(written: Any) -> set[str]:
    """Return the words of a template's expressions."""
    expressions = re.findall(r"{[{%](.*?)[%}]}", written, re.S) if isinstance(written, str) else []
    return set(re.findall(r"\w+", " ".join(expressions))) - {"vars"}  # which holds all the others


def _is_encrypted(written: Any) -> bool:
    path = source_file(written)
    return is_encrypted_string(written) or bool(path and _is_a_vault(path))


@functools.cache
def _is_a_vault(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return is_encrypted_file(file)
    return False


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, (dict, list)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif value is not None and (text := str(value).strip()):
        yield text
        if len(text.split()) > 1:  # a command, whose values a plan shows one by one
            yield from filter(_is_long, re.split(r"[\s='\"]+", text))
