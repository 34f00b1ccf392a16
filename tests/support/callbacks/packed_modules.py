"""Lets the playbooks of one scripts/test share their packed modules, with bytecode beside each source file.

Ansible packs each module once a run, and a node compiles it on every call. Over hundreds of short runs that was most
of the tests' time. The code that runs is the same, and another Python ignores the bytecode.
"""

import base64
import dataclasses
import gc
import importlib.util
import io
import marshal
import os
import pickle
import shutil
import zipfile
from pathlib import Path

from ansible import constants
from ansible.plugins.callback import CallbackBase

UNCHECKED_HASH = (1).to_bytes(4, "little") + bytes(8)  # the flags and the hash of a .pyc, as in PEP 552


def with_bytecode(packed):
    stream = io.BytesIO(base64.b64decode(packed.zip_data))
    with zipfile.ZipFile(stream, "a", zipfile.ZIP_DEFLATED) as archive:
        for name in [name for name in archive.namelist() if name.endswith(".py")]:
            code = marshal.dumps(compile(archive.read(name), name, "exec", dont_inherit=True))
            archive.writestr(f"{name}c", importlib.util.MAGIC_NUMBER + UNCHECKED_HASH + code)
    return dataclasses.replace(packed, zip_data=base64.b64encode(stream.getvalue()))


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "packed_modules"

    def __init__(self):
        super().__init__()
        gc.freeze()  # or the worker of each task would walk, and so copy, all that Ansible has loaded
        gc.set_threshold(100_000)
        self.shared = Path(os.environ["BI100_PACKED_MODULES"])
        self.own = Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache")
        shutil.copytree(self.shared, self.own, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)

    def v2_playbook_on_stats(self, stats):
        for path in self.own.iterdir():
            if not path.name.endswith((".lock", "-part")) and not (self.shared / path.name).exists():
                draft = self.shared / f".{os.getpid()}"
                draft.write_bytes(pickle.dumps(with_bytecode(pickle.loads(path.read_bytes()))))
                draft.replace(self.shared / path.name)
