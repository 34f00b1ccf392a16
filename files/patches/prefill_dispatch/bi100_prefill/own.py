"""Find the attention functions that a site has written into its paged_attn.py, and see what they may call.

This reads their bytecode and runs none of them, since a call that reaches Triton could hang the card.
"""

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

# All the names that the vendor's unchanged forward_prefix and forward_decode use. A function with other names is the
# site's own.
STOCK_PREFIX = {"torch", "empty_like", "context_attention_fwd"}
STOCK_DECODE = {
    *("torch", "empty", "empty_like", "float32", "dtype", "device", "shape", "size", "AssertionError"),
    *("ops", "paged_attention_v1", "paged_attention_v2", "_PARTITION_SIZE"),
}
TRITON_NAMES = {"triton", "context_attention_fwd", "_torchdynamo_orig_callable"}
FUSED_WORDS = ("scaled_dot_product", "memory_efficient_attention", "efficient_attention_forward", "flash_att")
LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "triton", "xformers", "ixformer"}


def _method(name: str) -> Function | None:
    """Return a method of vLLM's PagedAttention, or None if it has none of that name."""
    return getattr(import_module("vllm.attention.ops.paged_attn").PagedAttention, name, None)


def _code(function: Function) -> CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None)


def forward_prefix() -> Function | None:
    """Return the tree's forward_prefix from before our patch replaced it, or None if the site hadn't changed that."""
    function = _method("_bi100_forward_prefix")
    code = function and _code(function)
    if code and _names(code) == STOCK_PREFIX:
        return None
    return function


def prefix_fallback() -> Function | None:
    """Return the site's _forward_prefix_pytorch, if it has one."""
    return _method("_forward_prefix_pytorch")


def forward_decode() -> Function | None:
    """Return the tree's forward_decode from before our patch replaced it, or None if the site hadn't changed that."""
    function = _method("_bi100_forward_decode")
    code = function and _code(function)
    if code and _names(code) <= STOCK_DECODE and _forces_v1(code):
        return None
    return function


def _forces_v1(code: CodeType) -> bool:
    """Return whether the code has `use_v1 = True`, which the vendor's build adds to vLLM's forward_decode."""
    steps = pairwise(dis.get_instructions(code))
    return any(load.argval is True and "use_v1" in store.argrepr for load, store in steps)


@cache
def family(function: Function) -> str:
    """Return `triton` or `fused` if the function may call Triton or fused attention in any branch, and else `site`."""
    names = _names_in_reach(function)
    if names & TRITON_NAMES:
        return "triton"
    if any(word in name for name in names for word in FUSED_WORDS):
        return "fused"
    return "site"


def source(function: Function) -> str:
    """Return the text of a function, and of all the site's functions that it can reach."""
    texts = set()
    for thing in _reach(function):
        if _is_sites_function(thing):
            with suppress(OSError):  # it was made by exec, or shipped without its source
                texts.add(inspect.getsource(thing.__code__))
    return "".join(sorted(texts))


def _names_in_reach(function: Function) -> set[str]:
    """Return all the names that the function may use, directly or through the site's other functions.

    An object from a library adds its own name and its package's, but its code isn't searched.
    """
    names: set[str] = set()
    # The names of the site's own functions. They are dropped at the end, since one that is called `flash_attention` may
    # well be a plain loop in PyTorch.
    defined: set[str] = set()
    for thing in _reach(function):
        names.add(_package(_module_name(thing)))
        names.add(str(getattr(thing, "__name__", "")))
        if isinstance(thing, FunctionType):
            names |= TRITON_NAMES & vars(thing).keys()
        if _is_sites_function(thing):
            names |= {part for name in _names(thing.__code__) for part in name.split(".")}
            defined.add(thing.__name__)
    return names - (defined - TRITON_NAMES)


def _reach(function: Function) -> Iterator[Any]:
    """Yield the function, and every callable and module that can be reached from it through the site's code.

    Objects of this package are left out.
    """
    # By id. Holding the objects keeps Python from giving an id to a second one.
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
        elif isinstance(thing, dict):
            pending += filter(callable, thing.values())
        elif isinstance(thing, list | tuple):
            pending += filter(callable, thing)
        elif (callable(thing) or isinstance(thing, ModuleType)) and not _module_name(thing).startswith(
            str(__package__)
        ):
            yield thing
            pending.append(getattr(thing, "__dict__", {}).get("__wrapped__"))
            if _is_sites_function(thing):
                pending += _objects_used(thing)


def _is_sites_function(thing: object) -> bool:
    """Return whether this is a Python function from outside the standard library and the known `LIBRARIES`."""
    return isinstance(thing, FunctionType) and _package(thing.__globals__["__name__"]) not in LIBRARIES


def _package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _module_name(thing: object) -> str:
    """Return the name of the module that defines a thing, or a module's own name."""
    return thing.__name__ if isinstance(thing, ModuleType) else str(getattr(thing, "__module__", ""))


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of all the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _names(code: CodeType) -> set[str]:
    """Return the global names and the attributes that the code uses, at any depth."""
    return {name for part in _nested(code) for name in part.co_names}


def _objects_used(function: FunctionType) -> list[object]:
    """Return the objects that a function may use: the globals that it names, its closure and its imports.

    If one of those isn't from a library, its attributes that the function names are returned too, and so on.
    """
    used = _names(function.__code__)
    objects = [function.__globals__.get(name) for name in used]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            objects.append(cell.cell_contents)
    objects += _imported(function)
    opened = set()
    for holder in objects:  # the list grows during the loop, so attributes of attributes are visited too
        if id(holder) in opened or _package(_module_name(holder)) in LIBRARIES:
            continue
        opened.add(id(holder))
        objects += (inspect.getattr_static(holder, name, None) for name in (*used, "__call__", "forward"))
    return objects


def _imported(function: FunctionType) -> Iterator[ModuleType]:
    """Yield the modules of the import statements in the function's body."""
    for code in _nested(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        # An import is three instructions: load its level, load the names after `import`, and IMPORT_NAME.
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(Exception):  # what can't be imported can't be reached
                    yield __import__(step.argval, function.__globals__, None, members.argval, level.argval)
