"""Two writers of one file."""

import hashlib

from ansible_collections.bi100.fleet.plugins.module_utils._base import disk


def test_a_save_in_the_middle_of_another_harms_neither(tmp_path):
    path = tmp_path / "history.json"

    def pieces():
        yield b"first "
        disk.save(path, b"second")
        assert path.read_bytes() == b"second"
        yield b"writer"

    disk.save(path, disk.Blob(hashlib.sha256(b"first writer").hexdigest(), 12, pieces))
    assert path.read_bytes() == b"first writer"
    assert list(tmp_path.iterdir()) == [path]
