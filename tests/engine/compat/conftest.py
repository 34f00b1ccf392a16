import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from lab import trees
from tests.support import field
from tests.support.patching import apply

STAND_IN = Path(__file__).with_name("stand_in")


class Site:
    """A folder of packages, and fresh interpreters that import from it.

    Its `import vllm` runs the patched `__init__.py` as far as the engine's first import, which takes seconds.
    """

    def __init__(self, folder, release):
        self.folder = folder
        self.write(field.read(release))
        for name in ("vllm/logging", "vllm-0.6.3.dist-info"):
            shutil.copytree(release / name, folder / name)
        for name in ("vllm/envs.py", "vllm/logger.py"):
            shutil.copy(release / name, folder / name)

    def write(self, sources):
        field.write(self.folder, {path: textwrap.dedent(text) for path, text in sources.items()})

    def add_ixformer_stand_in(self):
        shutil.copytree(STAND_IN, self.folder, dirs_exist_ok=True)

    def patch(self, *names, **settings):
        apply(self.folder, *names, state_dir=self.folder.with_name("state"), **settings)
        init = self.folder / field.INIT
        init.write_text(init.read_text().partition("from vllm.engine")[0])

    def run(self, code, *more_paths, **variables):
        script = self.folder.with_name("script.py")
        script.write_text(textwrap.dedent(code))
        paths = os.pathsep.join(map(str, [self.folder, *more_paths]))
        env = {"PATH": os.environ["PATH"], "PYTHONPATH": paths, "OMP_NUM_THREADS": "1", **variables}
        done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True, timeout=180)
        assert done.returncode == 0, done.stderr
        return done


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return trees.release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def site(tmp_path, release):
    return Site(tmp_path / "site", release)
