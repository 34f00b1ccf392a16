"""The attention functions that a site has written into its paged_attn.py, and what they can reach."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

Function = Callable[..., Any]

# Every name in the vendor's forward_prefix and forward_decode.
STOCK_PREFIX = {"torch", "empty_like", "context_attention_fwd"}
STOCK_DECODE = {
    *("torch", "empty", "empty_like", "float32", "dtype", "device", "shape", "size", "AssertionError"),
    *("ops", "paged_attention_v1", "paged_attention_v2", "_PARTITION_SIZE"),
}
TRITON_NAMES = {"triton", "context_attention_fwd", "_torchdynamo_orig_callable"}
FUSED_WORDS = ("scaled_dot_product", "memory_efficient_attention", "efficient_attention_forward", "flash_att")
LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "triton", "xformers", "ixformer"}


def _method(name: str) -> Function | None:
    return getattr(import_module("vllm.attention.ops.paged_attn").PagedAttention, name, None)


def _code(function: Function) -> CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None)


def forward_prefix() -> Function | None:
    """The forward_prefix that the dispatcher took the place of, unless it is vLLM's own."""
    function = _method("_bi100_forward_prefix")
    code = function and _code(function)
    return None if code and _names(code) == STOCK_PREFIX else function


def prefix_fallback() -> Function | None:
    return _method("_forward_prefix_pytorch")


def forward_decode() -> Function | None:
    """Likewise, unless it is the vendor's, which sends everything to its V1 kernel."""
    function = _method("_bi100_forward_decode")
    code = function and _code(function)
    if code and _names(code) <= STOCK_DECODE:
        pairs = pairwise(dis.get_instructions(code))
        if any(first.argval is True and "use_v1" in second.argrepr for first, second in pairs):
            return None
    return function


@cache
def family(function: Function) -> str:
    """`triton` or `fused` if any branch of the function can get there, and else `site`. Nothing is launched."""
    names = _reach(function)
    if names & TRITON_NAMES:
        return "triton"
    return "fused" if any(word in name for name in names for word in FUSED_WORDS) else "site"


def _reach(function: Function) -> set[str]:
    """The names in a function and in all of the site's code that it names. A library's object adds its own."""
    names: set[str] = set()
    defined: set[str] = set()  # a loop in PyTorch may well be named after flash attention
    seen: dict[int, object] = {}
    pending: list[Any] = [function]
    while pending:
        thing = pending.pop()
        if id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if isinstance(thing, staticmethod | classmethod | MethodType):
            pending.append(thing.__func__)
        elif isinstance(thing, partial):
            pending.append(thing.func)
        elif isinstance(thing, dict | list | tuple):
            pending += filter(callable, thing.values() if isinstance(thing, dict) else thing)
        elif (callable(thing) or isinstance(thing, ModuleType)) and not _home(thing).startswith(str(__package__)):
            attributes = getattr(thing, "__dict__", {})
            names |= {_home(thing).partition(".")[0], str(getattr(thing, "__name__", ""))}
            names |= TRITON_NAMES & attributes.keys() if isinstance(thing, FunctionType) else set()
            pending.append(attributes.get("__wrapped__"))
            if isinstance(thing, FunctionType) and thing.__globals__["__name__"].partition(".")[0] not in LIBRARIES:
                used = _names(thing.__code__)
                names |= {part for name in used for part in name.split(".")}
                defined.add(thing.__name__)
                pending += _named(thing, used)
    return names - (defined - TRITON_NAMES)


def _home(thing: object) -> str:
    return thing.__name__ if isinstance(thing, ModuleType) else str(getattr(thing, "__module__", ""))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _names(code: CodeType) -> set[str]:
    return {name for part in _nested(code) for name in part.co_names}


def _named(function: FunctionType, used: set[str]) -> list[object]:
    """The function's globals, closure and imports, and those of their attributes that it may use."""
    found = [function.__globals__.get(name) for name in used]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            found.append(cell.cell_contents)
    for code in _nested(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(Exception):  # what can't be imported can't be reached
                    found.append(__import__(step.argval, function.__globals__, None, members.argval, level.argval))
    opened = set()
    for holder in found:  # grows on the way
        if id(holder) not in opened and _home(holder).partition(".")[0] not in LIBRARIES:
            opened.add(id(holder))
            found += (inspect.getattr_static(holder, name, None) for name in (*used, "__call__", "forward"))
    return found
