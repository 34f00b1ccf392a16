"""Discovery sees all servers on a machine, so a test that asks for `alone` runs in a namespace of process ids."""

import os
import subprocess
import sys

import pytest

from lab import system

INSIDE = "BI100_TEST_ALONE"


@pytest.fixture
def alone():
    if reason := system.lacking("unshare", root=True):
        pytest.skip(reason)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "alone" not in pyfuncitem.fixturenames or INSIDE in os.environ:
        return None
    # The shell is the first process, and collects orphans. All that the test has started ends with it.
    namespace = ["unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-c", '"$@"; exit $?', "sh"]
    base = f"--basetemp={pyfuncitem.funcargs['tmp_path']}/alone"
    again = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", base, pyfuncitem.nodeid]
    options = {"cwd": pyfuncitem.config.rootpath, "env": {**os.environ, INSIDE: "1"}, "stdin": subprocess.DEVNULL}
    done = subprocess.run([*namespace, *again], capture_output=True, text=True, **options)
    if done.returncode or "1 passed" not in done.stdout:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
    return True
