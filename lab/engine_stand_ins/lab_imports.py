"""Adjust modules as they are imported, and make up those that can't be loaded on a CPU."""

import gc
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

Adjustment = Callable[[Any], None]
# PyPI's torchvision registers operators that only a CUDA build of torch can load. Text models use none.
TORCHVISION_OPERATORS = "torchvision._meta_registrations"


class MissingName(type):
    """A name that can be imported and subclassed, and raises when it is called."""

    def __getattr__(cls, name: str) -> "MissingName":
        return _missing(cls.__name__, name)

    def __call__(cls, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError(f"The lab has no stand-in for {cls.__name__}.")


class HollowModule(ModuleType):
    """A module that has every name, each as a `MissingName`."""

    def __getattr__(self, name: str) -> MissingName:
        return _missing(self.__name__, name)


def _missing(owner: str, name: str) -> MissingName:
    if name.startswith("__"):
        raise AttributeError(name)
    return MissingName(f"{owner}.{name}", (), {})


class Loader(importlib.abc.Loader):
    """Loads a `HollowModule`."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return HollowModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


class Finder(importlib.abc.MetaPathFinder):
    """An import finder that makes up the `hollow` packages, and adjusts other modules once they have loaded."""

    def __init__(self, adjustments: Mapping[str, Adjustment], hollow: Sequence[str]) -> None:
        self.adjustments = adjustments
        self.hollow = hollow

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self.hollow or name.partition(".")[0] in self.hollow:
            return ModuleSpec(name, Loader(), is_package=True)
        if name not in self.adjustments:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_adjust(module: ModuleType) -> None:
            execute(module)
            self.adjustments[name](module)

        spec.loader.exec_module = execute_and_adjust
        return spec


def install(adjustments: Mapping[str, Adjustment], hollow: Sequence[str] = ()) -> None:
    """Call each adjustment with its module once that is imported. The `hollow` packages have every name."""
    sys.meta_path.insert(0, Finder(adjustments, [TORCHVISION_OPERATORS, *hollow]))
    gc.set_threshold(200_000)  # a start makes millions of objects that stay
