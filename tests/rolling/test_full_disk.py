"""A balancer's files on a real file system that is full, mounted where only this test's process sees it."""

import ctypes
import errno
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._balancers.rewriting import rewritten

from lab import system

pytestmark = pytest.mark.skipif(bool(system.lacking("mount", root=True)), reason="needs root")
CLONE_NEWNS = 0x20000
OLD = b"server a:1;".rjust(os.sysconf("SC_PAGE_SIZE") - 2)  # the mark needs another page
NEW = OLD.replace(b";", b" down;")


def write_on_a_full_disk(folder, kind):
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    system.run("mount", "--make-rprivate", "/")
    small, roomy = folder / "small", folder / "roomy.conf"
    small.mkdir()
    system.run("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", small)
    path = twin = small / "upstream.conf"
    for each in (roomy, twin):
        each.write_bytes(OLD)
    if kind == "hard-linked":
        path = small / "link"
        os.link(twin, path)
    elif kind == "bind-mounted":
        path = folder / "mounted"
        path.touch()
        system.run("mount", "--bind", twin, path)

    def change(before, after):
        with rewritten(dict.fromkeys((roomy, path), before), dict.fromkeys((roomy, path), after)):
            pass

    def contents():
        assert not [*folder.glob("**/.*")]
        return {each.read_bytes() for each in (roomy, path, twin)}

    with suppress(OSError):
        (small / "filler").write_bytes(bytes(1 << 20))
    with pytest.raises(OSError, match=path.name) as caught:
        change(OLD, NEW)
    assert (caught.value.errno, contents()) == (errno.ENOSPC, {OLD})
    (small / "filler").unlink()
    change(OLD, NEW)
    assert contents() == {NEW}
    change(NEW, OLD)
    return contents()


@pytest.mark.parametrize("kind", ["plain", "hard-linked", "bind-mounted"])
def test_all_files_are_whole_or_untouched(tmp_path, kind):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        assert process.submit(write_on_a_full_disk, tmp_path, kind).result() == {OLD}
