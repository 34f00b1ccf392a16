"""Find places in Python source by syntax."""

from __future__ import annotations

import ast
import functools
import re
import sys
import warnings
from typing import Any, Iterator, NamedTuple

from .._base.errors import Misfit
from .records import Place

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class Found(NamedTuple):
    """A statement, the block that holds it, and the statements around it from the outside in."""

    statement: Any
    block: list[Any]
    ancestors: tuple[Any, ...]


@functools.lru_cache(maxsize=32)
def parse(source: bytes) -> Any:
    return _compile(source, "<source>", ast.PyCF_ONLY_AST)


def check(source: bytes, name: str) -> None:
    """Compile it, which finds more than parsing does."""
    _compile(source, name, 0)


def _compile(source: bytes, name: str, flags: int) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return compile(source, name, "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        python = ".".join(map(str, sys.version_info[:2]))
        cause = f"{error.msg} at line {error.lineno}" if isinstance(error, SyntaxError) else str(error)
        raise Misfit(f"it doesn't parse under Python {python}: {cause}") from error


def _walk(node: Any, ancestors: tuple[Any, ...] = ()) -> Iterator[Found]:
    for name in _BLOCKS:
        block = getattr(node, name, [])
        for child in block:
            if isinstance(child, ast.stmt):
                yield Found(child, block, ancestors)
            yield from _walk(child, (*ancestors, child))


def blocks(node: Any) -> list[list[Any]]:
    return list({id(found.block): found.block for found in _walk(node)}.values())


def _definitions(node: Any) -> Iterator[Any]:
    """The classes and functions that a scope itself defines, also under an `if` or a `try`."""
    for child in (child for name in _BLOCKS for child in getattr(node, name, ())):
        if isinstance(child, (*FUNCTIONS, ast.ClassDef)):
            yield child
        else:
            yield from _definitions(child)


def scopes(tree: ast.Module, dotted: str) -> list[Any]:
    found: list[Any] = [tree]
    for name in filter(None, dotted.split(".")):
        found = [each for scope in found for each in _definitions(scope) if each.name == name]
    return found


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"


def _header(statement: ast.AST) -> list[ast.AST]:
    """The parts of a statement that aren't in the blocks that it opens."""
    values = (value for name, value in ast.iter_fields(statement) if name not in _BLOCKS)
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if isinstance(item, ast.AST)]


def assigned(statement: ast.AST) -> set[str]:
    nodes = (node for part in _header(statement) for node in ast.walk(part))
    return {_dotted(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)}


def _called(statement: ast.AST) -> set[str]:
    return {_dotted(node.func) for part in _header(statement) for node in ast.walk(part) if isinstance(node, ast.Call)}


def calls(scope: Any) -> set[str]:
    return {name for found in _walk(scope) for name in _called(found.statement)}


def _outline(statement: ast.AST) -> tuple[object, ...]:
    line = [part for part in _header(statement) if part not in getattr(statement, "decorator_list", ())]
    return type(statement), getattr(statement, "name", None), [ast.dump(part) for part in line]


def pattern(code: str) -> tuple[ast.stmt, bool]:
    """The statement that a `statement` place looks for, and whether only its first line is given."""
    code = code.strip()
    opens = code.endswith(":")
    if opens:
        code = re.sub(r"^elif\b", "if", code) + " pass" + ("\nfinally: pass" if code == "try:" else "")
    body = parse(code.encode()).body
    if len(body) != 1:
        raise Misfit(f"`{code}` is not one statement")
    return body[0], opens


def statements(source: bytes, scope: Any, place: Place) -> list[Found]:
    everything = _walk(scope)
    if place.kind == "statement":
        wanted, opens = pattern(place.value)
        key = _outline if opens else ast.dump
        alike = (found for found in everything if type(found.statement) is type(wanted))
        matches = [found for found in alike if key(found.statement) == key(wanted)]
    else:
        names = _called if place.kind == "calls" else assigned
        word = place.value.rpartition(".")[2].encode()
        lines = [number for number, line in enumerate(source.splitlines(), 1) if word in line]
        near = (f for f in everything if any(first_line(f.statement) <= n <= f.statement.end_lineno for n in lines))
        matches = [found for found in near if place.value in names(found.statement)]
    if place.last and matches:
        return [Found((*matches[-1].ancestors, matches[-1].statement)[0], scope.body, ())]
    return matches


def parameters(function: Any) -> list[ast.arg]:
    if not isinstance(function, FUNCTIONS):
        raise Misfit(f"{getattr(function, 'name', 'the module')} is not a function")
    spec = function.args
    return [arg for arg in (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg) if arg]


def first_line(node: Any) -> int:
    return int((getattr(node, "decorator_list", None) or [node])[0].lineno)


def string_lines(node: ast.AST) -> set[int]:
    """The lines that begin inside a string, which indenting would change."""
    strings = (each for each in ast.walk(node) if isinstance(each, (ast.Constant, ast.JoinedStr)))
    return {line for each in strings for line in range(each.lineno + 1, (each.end_lineno or 0) + 1)}


def rows(block: list[Any], code: str) -> Iterator[tuple[int, int]]:
    """Where the block has the code's statements in a row, with nothing after them that undoes their assignments."""
    wanted = parse(code.encode()).body
    names = {name for statement in wanted for name in assigned(statement)}
    for start in range(len(block) - len(wanted) + 1 if wanted else 0):
        pairs = zip(block[start:], wanted)
        if all(type(have) is type(want) and ast.dump(have) == ast.dump(want) for have, want in pairs):
            rest = block[start + len(wanted) :]
            later = [*rest, *(found.statement for statement in rest for found in _walk(statement))]
            if all(ast.dump(each) in map(ast.dump, wanted) for each in later if names & assigned(each)):
                yield start, start + len(wanted)
