"""Patch the image that is being built.

A build context that bake.yml writes has a zip with the collection's node code, and this is that zip's main program.
"""

import json
import os
import pkgutil
import site
import sys
from dataclasses import replace
from pathlib import Path

from bi100._base import disk
from bi100._base.errors import Failure
from bi100._base.machine import Context, Interpreter, Machine
from bi100._base.names import PROGRAM, RUNTIME, SHARED_FOLDERS, STARTUP, STARTUP_LINES, STATE
from bi100._base.store import Store
from bi100._patching import manifest, transaction
from bi100._patching.patcher import Patcher, Selection


def equip(store: Store) -> None:
    """Add the program `bi100` to the image, and set permissions so that it works for any user of the container."""
    disk.save(Path(PROGRAM), pkgutil.get_data("bi100", "program") or b"", 0o755)
    disk.save(Path(site.getsitepackages()[0], STARTUP), STARTUP_LINES, 0o644)
    # Clear the time of patching. It would be compared with a server's start, on another machine's clock.
    entries = {root: replace(entry, committed=0) for root, entry in manifest.entries(store).items()}
    store.save("manifest", manifest.dump(entries), 0o644)
    for path in store.folder.glob("objects/*"):
        # Only change files that others can't read yet, since each chmod copies the file into this layer of the image.
        if not path.stat().st_mode & 0o004:
            path.chmod(0o644)
    for folder in map(Path, SHARED_FOLDERS):
        disk.make_folder(folder)
        folder.chmod(0o1777)


def main() -> None:
    if os.getuid():
        sys.exit("The base image's user isn't root. Set bi100_bake_user to that user, and write the context again.")
    request = json.loads(pkgutil.get_data("bi100", "request.json") or b"")
    interpreter = Interpreter(sys.executable, Context({**os.environ, **request["env"]}, os.getcwd()))
    patcher = Patcher(Machine(), Store(STATE), interpreter, RUNTIME)
    try:
        transaction.begin(patcher.store)  # the store may hold the patches' large files already
        plan, _ = patcher.apply(Selection.load(request["selection"]), request["force"])
    except Failure as failure:
        sys.exit(str(failure))
    equip(patcher.store)
    for name, status in sorted(plan.statuses.items()):
        print(name, status.state, status.reason)
    print("generation", plan.generation)


main()
