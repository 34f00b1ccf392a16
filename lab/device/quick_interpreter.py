"""Spares Triton's interpreter two pieces of work that change no result, and that take much of its time."""

import functools
import inspect
from typing import Any


def adjust(interpreter: Any) -> None:
    """Speed up the module `triton.runtime.interpreter`. Call this before it has run a kernel."""
    is_builtin = interpreter.tl.core.is_builtin

    @functools.cache
    def builtins_of(package: object) -> list[str]:
        return [name for name, member in inspect.getmembers(package) if is_builtin(member)]

    def patch_builtins(package: object, *more: object) -> None:
        """Patch the package's builtins from a cached list of their names.

        Triton's own function searches the whole language again whenever one jitted function calls another.
        """
        for name in builtins_of(package):
            if is_builtin(member := getattr(package, name)):
                interpreter._patch_attr(package, name, member, *more)

    interpreter._patch_builtin = patch_builtins
    # It would repeat each integer operation in 64 bits, for an assertion that only a debug build makes.
    vars(interpreter.interpreter_builder.options)["sanitize_overflow"] = False
