"""Decide whether an edit can be skipped because its code is already in the block, though at another position.

The existing code counts only if it has the same effect there as it would have at the edit's place.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any, Iterable, Iterator, Sequence

from . import syntax

_DEFINITIONS = (*syntax.FUNCTIONS, ast.ClassDef)
_IMPORTS_AND_DEFINITIONS = (ast.Import, ast.ImportFrom, *_DEFINITIONS)
_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


@dataclass(frozen=True)
class Rules:
    """Decides whether a block has an edit's code already.

    `inserted` is the code that any of our edits inserts into this file. It is ignored where it lies between an edit's
    place and the existing code, since several edits may insert at one place. `version` is the patch's `rules`. In
    version 1, the code counts wherever it stands in the searched part of the block.
    """

    version: int
    inserted: Sequence[str]

    def has(self, block: list[Any], code: str, index: int, within: slice = slice(None)) -> bool:
        """Return whether the block has the code already, with the effect that it would have before `block[index]`.

        Only `block[within]` is searched.
        """
        offset = within.start or 0
        for start, stop in syntax.occurrences(block[within], code):
            if self.version < 2:
                return True
            start += offset
            stop += offset
            between = block[index:start] + block[stop:index]  # one of the two is empty
            if _may_move_past(block[start:stop], self._foreign(between), late=start > index):
                return True
        return False

    def _foreign(self, statements: list[Any]) -> list[Any]:
        """Return those of the statements that do something, and that no edit of ours put there."""
        ours = {ast.dump(statement) for code in self.inserted for statement in syntax.parse(code.encode()).body}
        return [
            statement for statement in statements if not _does_nothing(statement) and ast.dump(statement) not in ours
        ]


def _does_nothing(statement: Any) -> bool:
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, (ast.Pass, ast.Global, ast.Nonlocal))


def _executed_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    """Yield these syntax nodes and all nodes inside them, except function bodies, which run only when called."""
    for node in nodes:
        yield node
        deferred = node.body if isinstance(node, syntax.FUNCTIONS) else ()
        yield from _executed_nodes(child for child in ast.iter_child_nodes(node) if child not in deferred)


def _used_names(statements: list[Any]) -> set[str]:
    return {node.id for node in _executed_nodes(statements) if isinstance(node, ast.Name)}


def _bound_names(statements: list[Any]) -> set[str]:
    """Return the names that statements bind or delete, with those of the objects whose attributes or items they set."""
    names = set()
    for node in _executed_nodes(statements):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del)):
            names |= _used_names([node])
    return names


def _only_binds(statement: Any, late: bool) -> bool:
    """Return whether a statement only binds names, so that it may stand elsewhere in its block.

    An assignment from a call counts only if it is `late`, that is, below the edit's place. There it would overwrite
    whatever we inserted. Above the place, the call might return another value than it would at the place.
    """
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        return late or not any(isinstance(node, (ast.Call, ast.Await, ast.Yield)) for node in ast.walk(statement))
    return isinstance(statement, _IMPORTS_AND_DEFINITIONS)


def _may_move_past(code: list[Any], between: list[Any], late: bool) -> bool:
    """Return whether the code has the same effect before and after the statements `between`.

    `late` means that the code stands after them, below the edit's place. Code that does more than bind names may be
    moved only past imports and definitions.
    """
    only_binds = all(_only_binds(statement, late) for statement in code)
    passes_only_definitions = all(isinstance(statement, _IMPORTS_AND_DEFINITIONS) for statement in between)
    if not only_binds and not passes_only_definitions:
        return False
    if _bound_names(between) & (_used_names(code) | _bound_names(code)):
        return False
    if not late:
        return True
    top_names = {name.partition(".")[0] for name in _bound_names(code)}
    needed_earlier = top_names & _used_names(between)
    may_be_skipped = any(isinstance(node, _JUMPS) for node in _executed_nodes(between))
    return not needed_earlier and not may_be_skipped
