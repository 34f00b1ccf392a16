"""Patches the image that is being built. This is the main program of a build context's zip, beside the node's code."""

import json
import os
import pkgutil
import sys

from bi100._base.errors import Failure
from bi100._base.machine import Context, Interpreter, Machine
from bi100._base.names import RUNTIME, STATE
from bi100._base.store import Store
from bi100._patching import transaction
from bi100._patching.patcher import Patcher, Selection


def main() -> None:
    if os.getuid():
        sys.exit("The base image's user isn't root. Set bi100_bake_user to that user, and write the context again.")
    request = json.loads(pkgutil.get_data("bi100", "request.json") or b"")
    interpreter = Interpreter(sys.executable, Context({**os.environ, **request["env"]}, os.getcwd()))
    patcher = Patcher(Machine(), Store(STATE), interpreter, RUNTIME)
    try:
        transaction.begin(patcher.store)  # which may hold the patches' files already
        plan, _ = patcher.apply(Selection.load(request["selection"]), request["force"])
    except Failure as failure:
        sys.exit(str(failure))
    for name, status in sorted(plan.statuses.items()):
        print(name, status.state, status.reason)
    print("generation", plan.generation)


main()
