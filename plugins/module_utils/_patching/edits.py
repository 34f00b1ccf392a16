"""Make one edit by splicing bytes, so that the rest of the file stays as it was."""

from __future__ import annotations

import ast
import codecs
import re
from typing import Any, Sequence, TypeVar

from .._base.disk import Data, whole
from .._base.errors import Misfit
from . import syntax
from .effects import Rules
from .records import Edit, Place

T = TypeVar("T")


def apply(source: bytes, edit: Edit, rules: Rules) -> bytes:
    """The edited file, or the same bytes if it has the change already. Raises Misfit."""
    bom = codecs.BOM_UTF8 if source.startswith(codecs.BOM_UTF8) else b""
    source = source[len(bom) :]
    if edit.place.kind == "text":
        return bom + _replace_text(source, edit)
    if edit.action == "append" and not edit.place.scope and _lacks_a_name(source, edit.code):
        return bom + _append_to_file(source, edit.code)
    scope = _scope(source, edit.place)
    if edit.place.kind:
        return bom + _edit_statement(source, scope, edit, rules)
    return bom + _SCOPE_ACTIONS[edit.action](source, scope, edit, rules)


def exists(data: Data | None, place: Place) -> bool:
    if data is None or not (place.scope or place.kind):
        return data is not None
    source = whole(data)
    if not place.scope and place.kind == "text":
        return bool(_text_pattern(place.value).search(source))
    scopes = syntax.scopes(syntax.parse(source), place.scope)
    if place.kind == "parameter":
        return any(arg.arg == place.value for scope in scopes for arg in syntax.parameters(scope))
    if place.kind == "calls_only":
        return any(syntax.calls(scope) <= set(place.value.split()) for scope in scopes)
    if place.kind in ("", "text"):
        return any(_text_pattern(place.value).search(source, *_span(source, scope)) for scope in scopes)
    return any(syntax.statements(source, scope, place) for scope in scopes)


def newline(source: bytes) -> bytes:
    return b"\r\n" if source.count(b"\r\n") * 2 > source.count(b"\n") else b"\n"


def only(matches: Sequence[T], lines: list[int], wanted: object) -> T:
    if not matches:
        raise Misfit(f"looked for {wanted}, and found none")
    if len(matches) > 1:
        raise Misfit(f"looked for {wanted}, and found {len(matches)}, at lines {', '.join(map(str, lines[:10]))}")
    return matches[0]


def _lacks_a_name(source: bytes, code: str) -> bool:
    """If so the file can't hold the code, which spares parsing it."""
    nodes = ast.walk(syntax.parse(code.encode()))
    names = (node.name.rpartition(".")[2] for node in nodes if isinstance(node, ast.alias))
    return any(name.encode() not in source for name in names)


def _scope(source: bytes, place: Place) -> Any:
    scopes = syntax.scopes(syntax.parse(source), place.scope)
    return only(scopes, [getattr(scope, "lineno", 1) for scope in scopes], f"`{place.scope}`")


def _offset(source: bytes, line: int, column: int = 0) -> int:
    return sum(map(len, source.splitlines(True)[: line - 1])) + column


def _span(source: bytes, scope: Any) -> tuple[int, int]:
    if isinstance(scope, ast.Module):
        return 0, len(source)
    return _offset(source, syntax.first_line(scope)), _offset(source, scope.end_lineno + 1)


def _text_pattern(text: str) -> re.Pattern[bytes]:
    return re.compile(b"\r?\n".join(re.escape(line) for line in text.encode().split(b"\n")))


def _replace_text(source: bytes, edit: Edit) -> bytes:
    span = _span(source, _scope(source, edit.place)) if edit.place.scope else (0, len(source))
    done = [match.span() for match in _text_pattern(edit.code).finditer(source, *span)] if edit.code else []
    matches = [
        match
        for match in _text_pattern(edit.place.value).finditer(source, *span)
        if not any(start <= match.start() and match.end() <= end for start, end in done)
    ]
    if done and not matches:
        return source
    match = only(matches, [source.count(b"\n", 0, each.start()) + 1 for each in matches[:10]], edit.place)
    return source[: match.start()] + edit.code.encode().replace(b"\n", newline(source)) + source[match.end() :]


def _indent(source: bytes, statement: Any, last: Any = None) -> bytes:
    """The statement's indentation. It must have its lines to itself, or to those from it to `last`."""
    last = last or statement
    lines = source.splitlines()
    before = lines[statement.lineno - 1][: statement.col_offset]
    after = lines[last.end_lineno - 1][last.end_col_offset :].strip(b" \t;")
    if re.match(rb"\s*elif\b", lines[statement.lineno - 1]):
        raise Misfit(f"line {statement.lineno} is an elif, which only takes first_inside")
    if before.strip() or after[:1] not in (b"", b"#"):
        raise Misfit(f"the statement at line {statement.lineno} shares its line with another")
    return before


def _splice(source: bytes, start: int, stop: int, new: list[bytes]) -> bytes:
    """Put whole lines in place of lines start to stop - 1, counted from 1."""
    lines = source.splitlines(True)
    head = b"".join(lines[: start - 1])
    if head and not head.endswith((b"\n", b"\r")):
        head += newline(source)
    return head + b"".join(new) + b"".join(lines[stop - 1 :])


def _shift(lines: list[bytes], first: int, node: ast.AST, indent: bytes) -> list[bytes]:
    keep = syntax.string_lines(node)
    return [line if number in keep or not line.strip() else indent + line for number, line in enumerate(lines, first)]


def _put(source: bytes, start: int, stop: int, code: str, indent: bytes) -> bytes:
    lines = [line + newline(source) for line in code.encode().splitlines()]
    return _splice(source, start, stop, _shift(lines, 1, syntax.parse(code.encode()), indent))


def _joined(block: list[Any], statement: Any) -> tuple[Any, Any]:
    """The first and the last of the statements that semicolons join to this one."""
    first = last = block.index(statement)
    while first and block[first - 1].end_lineno == block[first].lineno:
        first -= 1
    while block[last + 1 :] and block[last].end_lineno == block[last + 1].lineno:
        last += 1
    return block[first], block[last]


def _before(source: bytes, block: list[Any], statement: Any, code: str) -> bytes:
    first, last = _joined(block, statement)
    line = syntax.first_line(first)
    return _put(source, line, line, code, _indent(source, first, last))


def _after(source: bytes, block: list[Any], statement: Any, code: str) -> bytes:
    first, last = _joined(block, statement)
    return _put(source, last.end_lineno + 1, last.end_lineno + 1, code, _indent(source, first, last))


def _edit_statement(source: bytes, scope: Any, edit: Edit, rules: Rules) -> bytes:
    matches = syntax.statements(source, scope, edit.place)
    if edit.action == "replace":
        blocks = [found.block for found in matches] or syntax.blocks(scope)
        replacement = {ast.dump(statement) for statement in syntax.parse(edit.code.encode()).body}
        if all(ast.dump(found.statement) in replacement for found in matches) and any(
            any(syntax.rows(block, edit.code)) for block in blocks
        ):
            return source
    if edit.action == "wrap" and edit.place.every and matches:
        for at in reversed(range(len(matches))):
            source = _wrap(source, syntax.statements(source, _scope(source, edit.place), edit.place)[at], edit.code)
        return source
    found = only(matches, [each.statement.lineno for each in matches], edit.place)
    statement = found.statement
    if edit.action == "first_inside":
        if not hasattr(statement, "body"):
            raise Misfit(f"{edit.place} opens no block")
        body = statement.body
        return source if rules.has(body, edit.code, 0) else _before(source, body, body[0], edit.code)
    if edit.action == "wrap":
        return _wrap(source, found, edit.code)
    if edit.action == "replace":
        lines = syntax.first_line(statement), statement.end_lineno + 1
        return _put(source, *lines, edit.code, _indent(source, statement))
    at, (first, last) = found.block.index(statement), map(found.block.index, _joined(found.block, statement))
    if edit.action == "before":
        done = rules.has(found.block, edit.code, first, slice(at))
        return source if done else _before(source, found.block, statement, edit.code)
    # With `last`, the code that an earlier hand put here may itself be the match.
    start = max(0, at + 1 - len(syntax.parse(edit.code.encode()).body)) if edit.place.last else at + 1
    done = rules.has(found.block, edit.code, last + 1, slice(start, None))
    return source if done else _after(source, found.block, statement, edit.code)


def _wrap(source: bytes, found: syntax.Found, expression: str) -> bytes:
    header = f"with {expression.strip()}:"
    wanted: Any = syntax.pattern(header)[0]
    present = {ast.dump(item) for outer in found.ancestors for item in getattr(outer, "items", ())}
    if all(ast.dump(item) in present for item in wanted.items):
        return source
    indent = _indent(source, found.statement)
    start, stop = syntax.first_line(found.statement), found.statement.end_lineno + 1
    lines = source.splitlines(True)[start - 1 : stop - 1]
    body = _shift(lines, start, found.statement, b"\t" if indent.startswith(b"\t") else b"    ")
    return _splice(source, start, stop, [indent + header.encode() + newline(source), *body])


def _append(source: bytes, scope: Any, edit: Edit, rules: Rules) -> bytes:
    if rules.has(scope.body, edit.code, len(scope.body)):
        return source
    if isinstance(scope, ast.Module):
        return _append_to_file(source, edit.code)
    return _after(source, scope.body, scope.body[-1], edit.code)


def _append_to_file(source: bytes, code: str) -> bytes:
    end = len(source.splitlines()) + 1
    return _put(source, end, end, code, b"")


def _prepend(source: bytes, scope: Any, edit: Edit, rules: Rules) -> bytes:
    if rules.has(scope.body, edit.code, 0):
        return source
    body = scope.body[ast.get_docstring(scope) is not None :]
    body = [statement for statement in body if getattr(statement, "module", None) != "__future__"]
    return _before(source, scope.body, body[0], edit.code) if body else _append(source, scope, edit, rules)


def _add_parameter(source: bytes, function: Any, edit: Edit, rules: Rules) -> bytes:
    have = syntax.parameters(function)
    new = edit.code.strip().encode()
    if syntax.parameters(syntax.parse(b"def f(%s): pass" % new).body[0])[0].arg in [arg.arg for arg in have]:
        return source
    spec = function.args
    if spec.kwarg:
        at = source.rindex(b"**", 0, _offset(source, spec.kwarg.lineno, spec.kwarg.col_offset))
        return source[:at] + new + b", " + source[at:]
    at = _closing_bracket(source, function)
    if not have:
        return source[:at] + new + source[at:]
    parts: list[Any] = [*have, *spec.defaults, *spec.kw_defaults]
    end = max(_offset(source, part.end_lineno, part.end_col_offset) for part in parts if part)
    comma = re.sub(rb"#.*|\s", b"", source[end:at]).endswith(b",")
    start = source.rfind(b"\n", 0, at) + 1
    if comma and not source[start:at].strip():  # one parameter a line, as formatters write it
        line = source.splitlines()[have[-1].lineno - 1]
        indent = line[: len(line) - len(line.lstrip())]
        return source[:start] + indent + new + b"," + newline(source) + source[start:]
    return source[:at] + (b" " if comma else b", ") + new + source[at:]


def _closing_bracket(source: bytes, function: Any) -> int:
    """Where the parameter list ends: the first bracket at which the text so far is a whole signature."""
    start = _offset(source, function.lineno, function.col_offset)
    for bracket in re.compile(rb"\)").finditer(source, start):
        try:
            syntax.parse(source[start : bracket.end()] + b": pass")
        except Misfit:
            continue
        return bracket.start()
    raise Misfit(f"the parameters of {function.name} have no end")


def _allow_parameters(source: bytes, function: Any, edit: Edit, rules: Rules) -> bytes:
    for arg in syntax.parameters(function):
        if arg.arg not in edit.code.split():
            raise Misfit(f"{edit.place.scope} has an unknown parameter `{arg.arg}`")
    return source


_SCOPE_ACTIONS = {
    "append": _append,
    "prepend": _prepend,
    "add_parameter": _add_parameter,
    "allow_parameters": _allow_parameters,
}
