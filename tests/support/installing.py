"""Build and install the collection as a user would, outside the checkout and without its ansible.cfg."""

import os
import re
import subprocess

import pytest

from tests.support.playbook import BIN, ROOT

NEWEST = ROOT / ".cache/envs/newest/bin"
needs_newest = pytest.mark.skipif(not NEWEST.exists(), reason="needs `scripts/setup newest`")


def run(tools, folder, *command):
    """A command of the environment `tools`, for a user whose home is `folder`."""
    env = {"PATH": f"{tools}:{os.defpath}", "HOME": str(folder), "LANG": "C.UTF-8"}
    done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not re.search(r"\[(DEPRECATION )?WARNING\]", done.stdout + done.stderr), done.stdout + done.stderr
    return done.stdout


def build_tarball(folder):
    """The tarball, and the log of its build."""
    log = run(BIN, folder, "ansible-galaxy", "collection", "build", "-vvv", ROOT)
    return next(folder.glob("bi100-fleet-*.tar.gz")), log


def install(tools, folder, source):
    """Returns the collection's folder."""
    run(tools, folder, "ansible-galaxy", "collection", "install", "--no-deps", source)
    return folder / ".ansible/collections/ansible_collections/bi100/fleet"
