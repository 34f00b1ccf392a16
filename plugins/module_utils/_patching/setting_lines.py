"""Read back the settings that a patch's templates were rendered with."""

from __future__ import annotations

import ast
import contextlib
from typing import Any, Collection, Iterable, Mapping, NamedTuple, Sequence

from .._base import redact
from .records import Patch


class SettingLine(NamedTuple):
    """A line of a template that holds one setting: `before`, then its value, then `after`."""

    file: str  # where the rendered template goes
    setting: str
    before: str
    after: str

    def value_in(self, files: Mapping[str, bytes]) -> str | None:
        """Return the setting's value in the rendered file, or None unless exactly one line fits."""
        lines = files.get(self.file, b"").decode(errors="replace").splitlines()
        fitting = [line for line in lines if line.startswith(self.before) and line.endswith(self.after)]
        if len(fitting) != 1:
            return None
        return _unquoted(fitting[0][len(self.before) : len(fitting[0]) - len(self.after)])


def changes(
    lines: Sequence[SettingLine], old: Iterable[Patch], new: Iterable[Patch], secret_settings: Collection[str]
) -> list[dict[str, Any]]:
    """Return the `name`, `old` and `new` of each setting that both sets of patches hold with another value."""
    old_files = _files(old)
    new_files = _files(new)
    by_name = {}
    for line in lines:
        old_value = line.value_in(old_files)
        new_value = line.value_in(new_files)
        if old_value is None or new_value is None or old_value == new_value:
            continue
        looks_secret = any(redact.secrets_in_value(line.setting, value) for value in (old_value, new_value))
        if line.setting in secret_settings or looks_secret:
            old_value = redact.MASK
            new_value = redact.MASK
        by_name[line.setting] = {"name": line.setting, "old": old_value, "new": new_value}
    return list(by_name.values())


def _files(patches: Iterable[Patch]) -> dict[str, bytes]:
    return {file.dest: file.data for patch in patches for file in patch.files if isinstance(file.data, bytes)}


def _unquoted(text: str) -> str:
    """Return a value as an inventory has it. In Python source, a string is in quotes."""
    with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        value = ast.literal_eval(text)
        if isinstance(value, str) and value:
            return value
    return text
