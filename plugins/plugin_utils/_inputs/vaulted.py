"""Find the parts of a variable's value that came from Ansible Vault, or from a variable that is named like a secret.

Throughout, `written` is a value as the inventory has it, before Ansible decrypts it and renders its templates. `raw`
has all of the host's variables in that form.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ...module_utils._base import redact
from ...module_utils._base.errors import Refusal
from .ansible_internals import is_encrypted_file, is_encrypted_string, source_file

_LONG = 8  # a word needs this many characters to count as a possible secret


def parts(written: Any, resolved: Any, raw: Mapping[str, Any], resolve: Callable[[str], Any]) -> Iterator[str]:
    """Yield the secret texts in `resolved`, which is the final value of `written`."""
    if isinstance(written, dict) and isinstance(resolved, dict):
        for name, value in written.items():
            yield from parts(value, resolved.get(name), raw, resolve)
    elif isinstance(written, list) and isinstance(resolved, list) and len(written) == len(resolved):
        for written_item, resolved_item in zip(written, resolved, strict=True):
            yield from parts(written_item, resolved_item, raw, resolve)
    elif is_encrypted_string(written):
        yield from _texts(resolved)
    elif _is_encrypted(written):
        # The whole file is encrypted, harmless values and all, such as a command's flags. Only long texts count.
        yield from filter(_is_long, _texts(resolved))
    elif names := [name for name in _read_by(written) if is_secret_variable(name, raw)]:
        sources = [text for name in names if name in raw for text in _parts_of(name, raw, resolve)]
        all_texts = list(_texts(resolved))
        came_through = [source for source in sources if any(source in text for text in all_texts)]
        if came_through:
            yield from came_through
        else:  # a filter or a lookup has transformed the secret, so mask the whole value
            yield from all_texts


def _is_long(text: str) -> bool:
    return len(text) >= _LONG and not text.startswith("--")


def reads_a_secret(written: Any, raw: Mapping[str, Any], seen: frozenset[str] = frozenset()) -> bool:
    """Return whether any part of a value is encrypted, or is a template that uses a secret variable."""
    if isinstance(written, (dict, list)):
        return any(reads_a_secret(item, raw, seen) for item in _items(written))
    return _is_encrypted(written) or any(is_secret_variable(name, raw, seen) for name in _read_by(written) - seen)


def is_secret_variable(name: str, raw: Mapping[str, Any], seen: frozenset[str] = frozenset()) -> bool:
    """Return whether a variable is secret by its name or its value. `seen` stops cycles between variables."""
    return _has_secret_name(name) or reads_a_secret(raw.get(name), raw, seen | {name})


def _has_secret_name(name: str) -> bool:
    return "vault" in name or redact.is_secret(name)


def _parts_of(name: str, raw: Mapping[str, Any], resolve: Callable[[str], Any]) -> Iterator[str]:
    """Yield the secret texts of a variable that a template reads."""
    with contextlib.suppress(Refusal):  # the template may not have needed it
        value = resolve(name)
        others = {other: written for other, written in raw.items() if other != name}
        if _has_secret_name(name):
            yield from _texts(value)
        else:
            yield from parts(raw[name], value, others, resolve)


def _read_by(written: Any) -> set[str]:
    """Return the words in a template's expressions, which include the names of all variables that it uses."""
    expressions = re.findall(r"{[{%](.*?)[%}]}", written, re.S) if isinstance(written, str) else []
    return set(re.findall(r"\w+", " ".join(expressions))) - {"vars"}  # `vars` holds every variable, secret or not


def _is_encrypted(written: Any) -> bool:
    """Return whether a value is encrypted by itself, or with the file that it came from."""
    path = source_file(written)
    return is_encrypted_string(written) or bool(path and _is_a_vault(path))


@functools.cache
def _is_a_vault(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return is_encrypted_file(file)
    return False


def _items(container: dict[Any, Any] | list[Any]) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def _texts(value: Any) -> Iterator[str]:
    """Yield each scalar in a value as text. For a text of several words, also yield its long words."""
    if isinstance(value, (dict, list)):
        for item in _items(value):
            yield from _texts(item)
    elif value is not None and (text := str(value).strip()):
        yield text
        if len(text.split()) > 1:  # perhaps a command, whose arguments a plan shows one by one
            yield from filter(_is_long, re.split(r"[\s='\"]+", text))
