"""Read a YAML file that users write, so that every error message can name its line."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from ...module_utils._base.errors import Refusal

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def unknown(kind: str, name: str, known: Collection[str]) -> str:
    """Return a message on an unknown name, with the nearest known one and all the choices."""
    close = difflib.get_close_matches(name.lower(), known, 1)
    hint = f" Did you mean `{close[0]}`?" if close else ""
    return f"unknown {kind} `{name}`.{hint} The choices are: {', '.join(sorted(known))}."


class Value:
    """A node of the YAML document, which knows its line.

    Scalars stay text until the caller asks for a type, so that the version `1.10` doesn't become the number 1.1.
    """

    def __init__(self, path: Path, node: Any) -> None:
        self.path = path
        self.node = node

    def error(self, message: str) -> Refusal:
        """Return a refusal that names the value's file and line."""
        return Refusal(f"{self.path}:{self.node.start_mark.line + 1}: {message}")

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error("expected text, not a list or a mapping. Code with `: ` or brackets needs quotes.")
        return str(self.node.value)

    def flag(self) -> bool:
        if self.text().lower() not in _BOOLEANS:
            raise self.error(f"expected true or false, not `{self.text()}`.")
        return _BOOLEANS[self.text().lower()]

    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    def __iter__(self) -> Iterator[Value]:
        if not self.is_list() and self.node.value:
            raise self.error("expected a list.")
        return (Value(self.path, item) for item in self.node.value)

    def texts(self) -> list[str]:
        return [item.text() for item in self]

    def fields(self, allowed: Collection[str] | None = None, required: Collection[str] = ()) -> dict[str, Value]:
        """Return a mapping's values by key. Refuses a key that is unknown, repeated or missing."""
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error("expected a mapping of keys to values.")
        fields = {}
        for key_node, node in self.node.value:
            key = Value(self.path, key_node)
            if allowed is not None and key.text() not in allowed:
                raise key.error(unknown("key", key.text(), allowed))
            if key.text() in fields:
                raise key.error(f"`{key.text()}` is given twice.")
            fields[key.text()] = Value(self.path, node)
        for name in required:
            if name not in fields:
                raise self.error(f"`{name}` is missing.")
        return fields


def _check_depth(path: Path, data: bytes, max_depth: int) -> None:
    """Refuse a document that nests too deep, before anything recurses into it."""
    depth = 0
    for event in yaml.parse(data, _LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > max_depth:
            raise Value(path, event).error(f"nested more than {max_depth} deep.")


def _read(path: Path, parse: Callable[[bytes, Any], Any], max_depth: int) -> Any:
    """Return what `parse` makes of a file that is within the limits. Its errors become refusals with a line."""
    if path.stat().st_size > MAX_BYTES:
        raise Refusal(f"{path}:1: the file is larger than {MAX_BYTES >> 20} MiB.")
    data = path.read_bytes()
    try:
        _check_depth(path, data, max_depth)
        return parse(data, _LOADER)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"{error.problem} {error.context or ''}".rstrip()
        raise Refusal(f"{path}:{line}: not valid YAML: {cause}.") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise Refusal(f"{path}:{line}: {error.reason}. Save the file as UTF-8.") from None


def load_all(path: Path, max_depth: int) -> list[Any]:
    """Return each document as plain data, for a format that isn't ours."""
    return list(_read(path, lambda data, loader: list(yaml.load_all(data, loader)), max_depth))


def load(path: Path) -> Value:
    """Return a file's single document."""
    node = _read(path, yaml.compose, MAX_DEPTH)
    if node is None:
        raise Refusal(f"{path}:1: the file is empty.")
    return Value(path, node)
