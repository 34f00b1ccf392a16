"""Put lines into source by splicing bytes, so that the rest of the file stays as it was. Lines count from 1."""

from __future__ import annotations

import ast
import re
from typing import Any

from .._base.errors import Misfit
from . import syntax


def newline(source: bytes) -> bytes:
    """Return the line end that most of the file's lines have."""
    return b"\r\n" if source.count(b"\r\n") * 2 > source.count(b"\n") else b"\n"


def offset(source: bytes, line: int, column: int = 0) -> int:
    """Return the position in the source of a line and column."""
    earlier_lines = source.splitlines(keepends=True)[: line - 1]
    return sum(map(len, earlier_lines)) + column


def indentation(source: bytes, statement: Any, last: Any = None) -> bytes:
    """Return a statement's indentation, or raise Misfit if it is an `elif` or shares a line with other code.

    With `last`, the statements from `statement` to `last` are treated as one.
    """
    last = last or statement
    lines = source.splitlines()
    before = lines[statement.lineno - 1][: statement.col_offset]
    after = lines[last.end_lineno - 1][last.end_col_offset :].strip(b" \t;")
    if re.match(rb"\s*elif\b", lines[statement.lineno - 1]):
        raise Misfit(f"line {statement.lineno} is an elif, which only takes first_inside")
    code_follows = after and not after.startswith(b"#")
    if before.strip() or code_follows:
        raise Misfit(f"the statement at line {statement.lineno} shares its line with another")
    return before


def replace_lines(source: bytes, start: int, stop: int, new: list[bytes]) -> bytes:
    """Put whole lines in place of the lines from `start` to `stop - 1`."""
    lines = source.splitlines(keepends=True)
    head = b"".join(lines[: start - 1])
    if head and not head.endswith((b"\n", b"\r")):
        head += newline(source)
    return head + b"".join(new) + b"".join(lines[stop - 1 :])


def indented(lines: list[bytes], first_number: int, node: ast.AST, indent: bytes) -> list[bytes]:
    """Indent the lines of a syntax node, but for blank ones and those inside a string."""
    in_strings = syntax.string_lines(node)
    shifted = []
    for number, line in enumerate(lines, first_number):
        stays = number in in_strings or not line.strip()
        shifted.append(line if stays else indent + line)
    return shifted


def put_code(source: bytes, start: int, stop: int, code: str, indent: bytes) -> bytes:
    """Put code, indented and with the file's line ends, in place of the lines from `start` to `stop - 1`."""
    lines = [line + newline(source) for line in code.encode().splitlines()]
    return replace_lines(source, start, stop, indented(lines, 1, syntax.parse(code.encode()), indent))


def joined_range(block: list[Any], statement: Any) -> tuple[int, int]:
    """Return the indices in a block of the first and the last statement that semicolons join to this one."""
    first = block.index(statement)
    last = first
    while first > 0 and block[first - 1].end_lineno == block[first].lineno:
        first -= 1
    while last + 1 < len(block) and block[last].end_lineno == block[last + 1].lineno:
        last += 1
    return first, last


def insert_before(source: bytes, block: list[Any], statement: Any, code: str) -> bytes:
    first, last = joined_range(block, statement)
    line = syntax.first_line(block[first])
    return put_code(source, line, line, code, indentation(source, block[first], block[last]))


def insert_after(source: bytes, block: list[Any], statement: Any, code: str) -> bytes:
    first, last = joined_range(block, statement)
    line = block[last].end_lineno + 1
    return put_code(source, line, line, code, indentation(source, block[first], block[last]))


def append_to_file(source: bytes, code: str) -> bytes:
    line = len(source.splitlines()) + 1
    return put_code(source, line, line, code, b"")


def append_parameter(source: bytes, function: Any, parameter: bytes) -> bytes:
    """Add a parameter at the end of a function's list, or before its `**kwargs`."""
    spec = function.args
    if spec.kwarg:
        stars = source.rindex(b"**", 0, offset(source, spec.kwarg.lineno, spec.kwarg.col_offset))
        return source[:stars] + parameter + b", " + source[stars:]
    bracket = _closing_bracket(source, function)
    present = syntax.parameters(function)
    if not present:
        return source[:bracket] + parameter + source[bracket:]

    parts: list[Any] = [*present, *spec.defaults, *spec.kw_defaults]
    last_part_end = max(offset(source, part.end_lineno, part.end_col_offset) for part in parts if part)
    has_trailing_comma = re.sub(rb"#.*|\s", b"", source[last_part_end:bracket]).endswith(b",")
    line_start = source.rfind(b"\n", 0, bracket) + 1
    bracket_starts_line = not source[line_start:bracket].strip()
    if has_trailing_comma and bracket_starts_line:  # one parameter a line, as formatters write it
        last_line = source.splitlines()[present[-1].lineno - 1]
        indent = last_line[: len(last_line) - len(last_line.lstrip())]
        return source[:line_start] + indent + parameter + b"," + newline(source) + source[line_start:]
    separator = b" " if has_trailing_comma else b", "
    return source[:bracket] + separator + parameter + source[bracket:]


def _closing_bracket(source: bytes, function: Any) -> int:
    """Return the position of the `)` that ends a function's parameters.

    The syntax tree doesn't record it, so we try each `)` in turn until the text up to it parses as a signature.
    """
    start = offset(source, function.lineno, function.col_offset)
    for bracket in re.compile(rb"\)").finditer(source, start):
        try:
            syntax.parse(source[start : bracket.end()] + b": pass")
        except Misfit:
            continue
        return bracket.start()
    raise Misfit(f"the parameters of {function.name} have no end")
