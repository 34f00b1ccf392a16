"""Apply one edit of a patch: find its place in the file, and make the change unless the file has it already."""

from __future__ import annotations

import ast
import codecs
import re
from typing import Any, Sequence, TypeVar

from .._base.disk import Data, whole
from .._base.errors import Misfit
from . import splicing, syntax
from .effects import Rules
from .records import Edit, Location
from .syntax import NestedStatement

T = TypeVar("T")


def apply(source: bytes, edit: Edit, rules: Rules) -> bytes:
    """Return the edited file, or the same bytes if it has the change already. Raises Misfit."""
    bom = codecs.BOM_UTF8 if source.startswith(codecs.BOM_UTF8) else b""
    source = source[len(bom) :]
    if edit.place.kind == "text":
        return bom + _replace_text(source, edit)
    if edit.action == "append" and not edit.place.scope and _lacks_an_imported_name(source, edit.code):
        return bom + splicing.append_to_file(source, edit.code)
    scope = _only_scope(source, edit.place)
    if edit.place.kind:
        return bom + _edit_statement(source, scope, edit, rules)
    return bom + _SCOPE_ACTIONS[edit.action](source, scope, edit, rules)


def exists(data: Data | None, place: Location) -> bool:
    """Return whether a file contains what `place` describes. `data` is None if there is no such file."""
    if data is None:
        return False
    if not place.scope and not place.kind:
        return True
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


def only(matches: Sequence[T], lines: list[int], wanted: object) -> T:
    """Return the single match of what was wanted, or raise Misfit with the lines of the matches."""
    if not matches:
        raise Misfit(f"looked for {wanted}, and found none")
    if len(matches) > 1:
        raise Misfit(f"looked for {wanted}, and found {len(matches)}, at lines {', '.join(map(str, lines[:10]))}")
    return matches[0]


def _lacks_an_imported_name(source: bytes, code: str) -> bool:
    """Return whether the code imports a name that the file never mentions.

    The file then can't contain the code already, so it needn't be parsed to find out.
    """
    nodes = ast.walk(syntax.parse(code.encode()))
    names = (node.name.rpartition(".")[2] for node in nodes if isinstance(node, ast.alias))
    return any(name.encode() not in source for name in names)


def _only_scope(source: bytes, place: Location) -> Any:
    scopes = syntax.scopes(syntax.parse(source), place.scope)
    return only(scopes, [getattr(scope, "lineno", 1) for scope in scopes], f"`{place.scope}`")


def _span(source: bytes, scope: Any) -> tuple[int, int]:
    """Return the positions at which a scope's lines begin and end."""
    if isinstance(scope, ast.Module):
        return 0, len(source)
    return splicing.offset(source, syntax.first_line(scope)), splicing.offset(source, scope.end_lineno + 1)


def _text_pattern(text: str) -> re.Pattern[bytes]:
    """Return a pattern for the literal text, with either kind of line end."""
    return re.compile(b"\r?\n".join(re.escape(line) for line in text.encode().split(b"\n")))


def _replace_text(source: bytes, edit: Edit) -> bytes:
    """Replace the single occurrence of the place's text, or return the source as it is if that was done already.

    The new text may contain the old one, so an occurrence inside the new text doesn't count.
    """
    span = _span(source, _only_scope(source, edit.place)) if edit.place.scope else (0, len(source))
    new_spans = []
    if edit.code:
        new_spans = [match.span() for match in _text_pattern(edit.code).finditer(source, *span)]

    def is_in_new_text(match: re.Match[bytes]) -> bool:
        return any(start <= match.start() and match.end() <= end for start, end in new_spans)

    matches = [match for match in _text_pattern(edit.place.value).finditer(source, *span) if not is_in_new_text(match)]
    if new_spans and not matches:
        return source
    lines = [source.count(b"\n", 0, match.start()) + 1 for match in matches[:10]]
    old = only(matches, lines, edit.place)
    new_text = edit.code.encode().replace(b"\n", splicing.newline(source))
    return source[: old.start()] + new_text + source[old.end() :]


def _edit_statement(source: bytes, scope: Any, edit: Edit, rules: Rules) -> bytes:
    """Make an edit whose place is a statement in the scope."""
    matches = syntax.statements(source, scope, edit.place)
    if edit.action == "replace" and _is_replaced(scope, matches, edit.code):
        return source
    if edit.action == "wrap" and edit.place.every and matches:
        return _wrap_all(source, edit, len(matches))
    target = only(matches, [match.statement.lineno for match in matches], edit.place)
    if edit.action == "first_inside":
        return _insert_first_inside(source, target.statement, edit, rules)
    if edit.action == "wrap":
        return _wrap(source, target, edit.code)
    if edit.action == "replace":
        return _replace_statement(source, target.statement, edit.code)
    if edit.action == "before":
        return _insert_before(source, target, edit, rules)
    return _insert_after(source, target, edit, rules)


def _is_replaced(scope: Any, matches: list[NestedStatement], code: str) -> bool:
    """Return whether a `replace` edit was made already.

    That is so if the new code is there, and every statement that still matches the place is one of the new code's own.
    """
    new_statements = {ast.dump(statement) for statement in syntax.parse(code.encode()).body}
    if not all(ast.dump(match.statement) in new_statements for match in matches):
        return False
    blocks = [match.block for match in matches] or syntax.blocks(scope)
    return any(any(syntax.occurrences(block, code)) for block in blocks)


def _replace_statement(source: bytes, statement: Any, code: str) -> bytes:
    indent = splicing.indentation(source, statement)
    return splicing.put_code(source, syntax.first_line(statement), statement.end_lineno + 1, code, indent)


def _insert_first_inside(source: bytes, statement: Any, edit: Edit, rules: Rules) -> bytes:
    if not hasattr(statement, "body"):
        raise Misfit(f"{edit.place} opens no block")
    if rules.has(statement.body, edit.code, index=0):
        return source
    return splicing.insert_before(source, statement.body, statement.body[0], edit.code)


def _insert_before(source: bytes, target: NestedStatement, edit: Edit, rules: Rules) -> bytes:
    first, _ = splicing.joined_range(target.block, target.statement)
    earlier = slice(target.block.index(target.statement))
    if rules.has(target.block, edit.code, first, earlier):
        return source
    return splicing.insert_before(source, target.block, target.statement, edit.code)


def _insert_after(source: bytes, target: NestedStatement, edit: Edit, rules: Rules) -> bytes:
    """Return the source with the edit's code after the target statement, unless it is there already."""
    _, last = splicing.joined_range(target.block, target.statement)
    search_from = target.block.index(target.statement) + 1
    if edit.place.last:  # if the code is there already, it may itself be the last match, so search further back
        search_from = max(0, search_from - len(syntax.parse(edit.code.encode()).body))
    if rules.has(target.block, edit.code, last + 1, slice(search_from, None)):
        return source
    return splicing.insert_after(source, target.block, target.statement, edit.code)


def _wrap_all(source: bytes, edit: Edit, count: int) -> bytes:
    """Wrap every statement that fits the place, from the last. Each wrap moves lines, so they are looked up again."""
    for index in reversed(range(count)):
        matches = syntax.statements(source, _only_scope(source, edit.place), edit.place)
        source = _wrap(source, matches[index], edit.code)
    return source


def _wrap(source: bytes, target: NestedStatement, expression: str) -> bytes:
    """Put a statement under `with <expression>:`, unless it is under that already."""
    header = f"with {expression.strip()}:"
    wanted: Any = syntax.pattern(header)[0]
    present = {ast.dump(item) for outer in target.ancestors for item in getattr(outer, "items", ())}
    if all(ast.dump(item) in present for item in wanted.items):
        return source
    indent = splicing.indentation(source, target.statement)
    one_level = b"\t" if indent.startswith(b"\t") else b"    "
    start = syntax.first_line(target.statement)
    stop = target.statement.end_lineno + 1
    lines = source.splitlines(keepends=True)[start - 1 : stop - 1]
    body = splicing.indented(lines, start, target.statement, one_level)
    return splicing.replace_lines(source, start, stop, [indent + header.encode() + splicing.newline(source), *body])


def _append(source: bytes, scope: Any, edit: Edit, rules: Rules) -> bytes:
    if rules.has(scope.body, edit.code, len(scope.body)):
        return source
    if isinstance(scope, ast.Module):
        return splicing.append_to_file(source, edit.code)
    return splicing.insert_after(source, scope.body, scope.body[-1], edit.code)


def _prepend(source: bytes, scope: Any, edit: Edit, rules: Rules) -> bytes:
    """Put code at the start of a scope, after its docstring and its imports from `__future__`."""
    if rules.has(scope.body, edit.code, index=0):
        return source
    has_docstring = ast.get_docstring(scope) is not None
    body = scope.body[1:] if has_docstring else scope.body
    body = [statement for statement in body if getattr(statement, "module", None) != "__future__"]
    if not body:
        return _append(source, scope, edit, rules)
    return splicing.insert_before(source, scope.body, body[0], edit.code)


def _add_parameter(source: bytes, function: Any, edit: Edit, rules: Rules) -> bytes:
    """Return the source with the edit's parameter added to the function, unless it has one of that name."""
    present = [arg.arg for arg in syntax.parameters(function)]
    parameter = edit.code.strip().encode()
    sample_function = syntax.parse(b"def f(%s): pass" % parameter).body[0]
    name = syntax.parameters(sample_function)[0].arg
    if name in present:
        return source
    return splicing.append_parameter(source, function, parameter)


def _allow_parameters(source: bytes, function: Any, edit: Edit, rules: Rules) -> bytes:
    """Raise Misfit if the function has a parameter that the edit doesn't list. The file stays as it is."""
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
