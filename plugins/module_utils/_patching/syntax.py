"""Find places in Python source by syntax."""

from __future__ import annotations

import ast
import functools
import re
import sys
import warnings
from typing import Any, Iterator, NamedTuple

from .._base.errors import Misfit
from .records import Location

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class NestedStatement(NamedTuple):
    """A statement, the block that holds it, and the statements around it from the outside in."""

    statement: Any
    block: list[Any]
    ancestors: tuple[Any, ...]


@functools.lru_cache(maxsize=32)
def parse(source: bytes) -> Any:
    """Return the syntax tree of the source, or raise Misfit. The tree is cached, so nobody may change it."""
    return _compile(source, "<source>", ast.PyCF_ONLY_AST)


def check(source: bytes, name: str) -> None:
    """Raise Misfit unless the source compiles. Compiling finds more errors than parsing does."""
    _compile(source, name, flags=0)


def _compile(source: bytes, name: str, flags: int) -> Any:
    """Compile the source without warnings, or raise a `Misfit` that says why it doesn't parse."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return compile(source, name, "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        python = ".".join(map(str, sys.version_info[:2]))
        cause = f"{error.msg} at line {error.lineno}" if isinstance(error, SyntaxError) else str(error)
        raise Misfit(f"it doesn't parse under Python {python}: {cause}") from error


def _walk(node: Any, ancestors: tuple[Any, ...] = ()) -> Iterator[NestedStatement]:
    """Yield every statement inside a node, at any depth."""
    for name in _BLOCKS:
        block = getattr(node, name, [])
        for child in block:
            if isinstance(child, ast.stmt):
                yield NestedStatement(child, block, ancestors)
            yield from _walk(child, (*ancestors, child))


def blocks(node: Any) -> list[list[Any]]:
    """Return every block of statements inside a node, at any depth."""
    by_identity = {id(nested.block): nested.block for nested in _walk(node)}
    return list(by_identity.values())


def _definitions(node: Any) -> Iterator[Any]:
    """Yield the classes and functions that a scope itself defines, also under an `if` or a `try`."""
    for name in _BLOCKS:
        for child in getattr(node, name, ()):
            if isinstance(child, (*FUNCTIONS, ast.ClassDef)):
                yield child
            else:
                yield from _definitions(child)


def scopes(tree: ast.Module, dotted: str) -> list[Any]:
    """Return the classes or functions with a name such as `Class.method`. An empty name gives the module."""
    matches: list[Any] = [tree]
    for name in filter(None, dotted.split(".")):
        matches = [inner for outer in matches for inner in _definitions(outer) if inner.name == name]
    return matches


def _dotted_name(node: ast.AST) -> str:
    """Return an expression as `a.b.c`. A first part that isn't a plain name, such as a call, becomes `?`."""
    if isinstance(node, ast.Attribute):
        return f"{_dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"


def _header(statement: ast.AST) -> list[ast.AST]:
    """Return the parts of a statement that aren't in the blocks that it opens."""
    parts = []
    for name, value in ast.iter_fields(statement):
        if name not in _BLOCKS:
            items = value if isinstance(value, list) else [value]
            parts += [item for item in items if isinstance(item, ast.AST)]
    return parts


def _header_nodes(statement: ast.AST) -> Iterator[ast.AST]:
    for part in _header(statement):
        yield from ast.walk(part)


def _assigned_names(statement: ast.AST) -> set[str]:
    """Return the dotted names that a statement assigns, outside the blocks that it opens."""
    targets = (node for node in _header_nodes(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
    return {_dotted_name(target) for target in targets}


def _called_names(statement: ast.AST) -> set[str]:
    """Return the dotted names that a statement calls, outside the blocks that it opens."""
    return {_dotted_name(node.func) for node in _header_nodes(statement) if isinstance(node, ast.Call)}


def calls(scope: Any) -> set[str]:
    """Return the dotted names of all that a scope calls."""
    return {name for nested in _walk(scope) for name in _called_names(nested.statement)}


def _outline(statement: ast.AST) -> tuple[object, ...]:
    """Return a key that is equal for statements with the same header, ignoring their bodies and decorators."""
    decorators = getattr(statement, "decorator_list", ())
    parts = [ast.dump(part) for part in _header(statement) if part not in decorators]
    return type(statement), getattr(statement, "name", None), parts


def pattern(code: str) -> tuple[ast.stmt, bool]:
    """Parse the code of a `statement` place. Return the statement, and whether the code is only a block's header.

    A header such as `if x:` doesn't parse alone, so it is given a dummy body.
    """
    code = code.strip()
    opens_block = code.endswith(":")
    if code == "try:":
        code = "try: pass\nfinally: pass"
    elif opens_block:
        code = re.sub(r"^elif\b", "if", code) + " pass"
    body = parse(code.encode()).body
    if len(body) != 1:
        raise Misfit(f"`{code}` is not one statement")
    return body[0], opens_block


def statements(source: bytes, scope: Any, place: Location) -> list[NestedStatement]:
    """Return the statements in a scope that fit a place.

    With `last`, return only the statement of the scope's own body that is or holds the last of them.
    """
    if place.kind == "statement":
        matches = _statements_like(scope, place.value)
    else:
        matches = _statements_naming(source, scope, place)
    if place.last and matches:
        last = matches[-1]
        outermost = last.ancestors[0] if last.ancestors else last.statement
        return [NestedStatement(outermost, scope.body, ancestors=())]
    return matches


def _statements_like(scope: Any, code: str) -> list[NestedStatement]:
    """Return the statements that equal the code. If the code is only a block's header, only headers are compared."""
    wanted, opens_block = pattern(code)
    key = _outline if opens_block else ast.dump
    same_type = (nested for nested in _walk(scope) if type(nested.statement) is type(wanted))
    return [nested for nested in same_type if key(nested.statement) == key(wanted)]


def _statements_naming(source: bytes, scope: Any, place: Location) -> list[NestedStatement]:
    """Return the statements that call or assign the place's name.

    For speed, only the statements whose lines contain the last part of that name are examined.
    """
    names_in = _called_names if place.kind == "calls" else _assigned_names
    word = place.value.rpartition(".")[2].encode()
    lines_with_word = [number for number, line in enumerate(source.splitlines(), 1) if word in line]

    def has_word(statement: Any) -> bool:
        return any(first_line(statement) <= number <= statement.end_lineno for number in lines_with_word)

    candidates = (nested for nested in _walk(scope) if has_word(nested.statement))
    return [nested for nested in candidates if place.value in names_in(nested.statement)]


def parameters(function: Any) -> list[ast.arg]:
    """Return a function's parameters of all kinds, in order. Raises Misfit for what is no function."""
    if not isinstance(function, FUNCTIONS):
        raise Misfit(f"{getattr(function, 'name', 'the module')} is not a function")
    spec = function.args
    return [arg for arg in (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg) if arg]


def first_line(node: Any) -> int:
    """Return the line at which a statement begins, which is that of its first decorator if it has one."""
    decorators = getattr(node, "decorator_list", None)
    first = decorators[0] if decorators else node
    return int(first.lineno)


def string_lines(node: ast.AST) -> set[int]:
    """Return the lines that begin inside a string, which indenting would change."""
    lines: set[int] = set()
    for literal in ast.walk(node):
        if isinstance(literal, (ast.Constant, ast.JoinedStr)):
            lines.update(range(literal.lineno + 1, (literal.end_lineno or 0) + 1))
    return lines


def occurrences(block: list[Any], code: str) -> Iterator[tuple[int, int]]:
    """Yield the start and stop index of each place where a block has the code's statements in a row.

    A place doesn't count if a later statement assigns something else to a name that the code assigns.
    """
    wanted = parse(code.encode()).body
    if not wanted:
        return
    for start in range(len(block) - len(wanted) + 1):
        stop = start + len(wanted)
        if all(map(_are_equal, block[start:stop], wanted)) and not _undoes(block[stop:], wanted):
            yield start, stop


def _are_equal(one: ast.AST, other: ast.AST) -> bool:
    return type(one) is type(other) and ast.dump(one) == ast.dump(other)


def _undoes(later: list[Any], wanted: list[Any]) -> bool:
    """Return whether a later statement, at any depth, assigns one of the wanted code's names in another way."""
    names = {name for statement in wanted for name in _assigned_names(statement)}
    inner = [nested.statement for statement in later for nested in _walk(statement)]
    for statement in [*later, *inner]:
        if names & _assigned_names(statement) and ast.dump(statement) not in map(ast.dump, wanted):
            return True
    return False
