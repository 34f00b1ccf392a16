"""A fixture for the folders whose tests run Triton kernels in their own process."""

import importlib

import pytest

from lab.device import quick_interpreter


@pytest.fixture(scope="session", autouse=True)
def quick_triton():
    quick_interpreter.adjust(importlib.import_module("triton.runtime.interpreter"))
