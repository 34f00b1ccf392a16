"""The forms in which installers write a RECORD."""

import base64
import hashlib

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._patching import installs

DIGEST = hashlib.sha256(b"x").digest()


@pytest.mark.parametrize("form", [base64.urlsafe_b64encode(DIGEST).decode().rstrip("="), DIGEST.hex()])
def test_a_hash_is_read_as_pip_and_as_debian_write_it(form):
    record = f"a.py,sha256={form},1\r\nb.py,md5=00,1\r\nRECORD,,\r\n".encode()
    assert installs.recorded_hashes(record) == {"a.py": DIGEST.hex(), "b.py": "", "RECORD": ""}
