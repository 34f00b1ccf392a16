"""Whether code that stands elsewhere in a block does what it would do at the place of an edit."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any, Iterable, Iterator, Sequence

from . import syntax

_DEFINITIONS = (*syntax.FUNCTIONS, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


@dataclass(frozen=True)
class Rules:
    """`inserted` is the code of all edits to the file, which may have come between a place and what was put there.

    Under the first release's rules, code counts anywhere on the right side of its place.
    """

    version: int
    inserted: Sequence[str]

    def has(self, block: list[Any], code: str, at: int, within: slice = slice(None)) -> bool:
        """Whether it is needless to put the code before `block[at]`. Only that part of the block is searched."""
        offset = within.start or 0
        for start, stop in ((start + offset, stop + offset) for start, stop in syntax.rows(block[within], code)):
            between = block[at:start] + block[stop:at]
            if self.version < 2 or _may_pass(block[start:stop], self._foreign(between), late=start > at):
                return True
        return False

    def _foreign(self, statements: list[Any]) -> list[Any]:
        ours = {ast.dump(each) for code in self.inserted for each in syntax.parse(code.encode()).body}
        return [each for each in statements if not _idle(each) and ast.dump(each) not in ours]


def _idle(statement: Any) -> bool:
    constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return constant or isinstance(statement, (ast.Pass, ast.Global, ast.Nonlocal))


def _nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    """All that runs at once, which the body of a function doesn't."""
    for node in nodes:
        yield node
        later = node.body if isinstance(node, syntax.FUNCTIONS) else ()
        yield from _nodes(child for child in ast.iter_child_nodes(node) if child not in later)


def _used(statements: list[Any]) -> set[str]:
    return {node.id for node in _nodes(statements) if isinstance(node, ast.Name)}


def _bound(statements: list[Any]) -> set[str]:
    """With the objects whose attributes or items are set."""
    names = set()
    for node in _nodes(statements):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del)):
            names |= _used([node])
    return names


def _only_binds(statement: Any, late: bool) -> bool:
    """What a call returns may change meanwhile, but a later assignment overwrites an earlier one all the same."""
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        return late or not any(isinstance(node, (ast.Call, ast.Await, ast.Yield)) for node in ast.walk(statement))
    return isinstance(statement, _IMPORTS + _DEFINITIONS)


def _may_pass(code: list[Any], between: list[Any], late: bool) -> bool:
    """Code that does more than bind names may pass only imports and definitions. `late` code stands below its place."""
    binds = all(_only_binds(each, late) for each in code)
    if not binds and not all(isinstance(each, _IMPORTS + _DEFINITIONS) for each in between):
        return False
    if _bound(between) & (_used(code) | _bound(code)):
        return False
    missed = {name.partition(".")[0] for name in _bound(code)} & _used(between)
    return not (late and (missed or any(isinstance(node, _JUMPS) for node in _nodes(between))))
