"""Helpers for the shims, which add what CoreX's libraries lack.

They run a shim only when its library is imported, and keep a shim's failure from breaking `import vllm`.
"""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType

# Not one of vLLM's loggers, which write to standard output. This one ends on standard error.
logger = logging.getLogger("bi100_compat")


@contextmanager
def logged_failure(what: str) -> Iterator[None]:
    """Log an exception from the block, and go on."""
    try:
        yield
    except (Exception, SystemExit):
        logger.exception("[bi100_compat] %s failed; vLLM goes on without it", what)


def when_imported(name: str, mend: Callable[[ModuleType], None]) -> None:
    """Call `mend` with the module `name` as soon as that is imported, or now if it already is.

    `mend` runs before the importer gets the module. Importing the module here instead would slow every process and
    print its messages. It would also be too late for a package whose own `__init__` needs what `mend` adds.
    """
    watcher = _Watcher(name, mend)
    sys.meta_path.insert(0, watcher)
    watcher.mend_if_loaded()


class _Watcher:
    """An import finder that waits for one module, and then removes itself."""

    def __init__(self, name: str, mend: Callable[[ModuleType], None]) -> None:
        self.name = name
        self.mend = mend

    def mend_if_loaded(self) -> None:
        """Mend the module if it has been imported, and then stop watching for it."""
        module = sys.modules.get(self.name)
        if module is not None and self in sys.meta_path:
            # A new list: an import in another thread may be walking the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            with logged_failure(f"mending {self.name}"):
                self.mend(module)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Return the later finders' spec for the module or a parent, with a loader that mends it afterwards."""
        # Watch the module's parent packages too, since a native package can put its submodules in sys.modules without
        # importing them.
        if not f"{self.name}.".startswith(f"{name}."):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_mend(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # one loader may serve many modules
                    self.mend_if_loaded()

            spec.loader.exec_module = execute_and_mend  # type: ignore[method-assign]
        return spec
