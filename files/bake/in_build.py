"""Patches the image that is being built. This is the main program of a build context's zip, beside the node's code."""

import json
import os
import pkgutil
import sys

from bi100.container_files import RUNTIME, STATE
from bi100.errors import Failure
from bi100.installs import Interpreter
from bi100.machine import Context, Machine
from bi100.patcher import Patcher, Selection
from bi100.store import Store


def main() -> None:
    if os.getuid():
        sys.exit("The base image's user isn't root. Set bi100_bake_user to that user, and write the context again.")
    request = json.loads(pkgutil.get_data("bi100", "request.json") or b"")
    interpreter = Interpreter(sys.executable, Context({**os.environ, **request["env"]}, os.getcwd()))
    patcher = Patcher(Machine(), Store(STATE), interpreter, RUNTIME)
    try:
        plan, _ = patcher.apply(Selection.load(request["selection"]), request["force"])
    except Failure as failure:
        sys.exit(str(failure))
    for name, status in sorted(plan.statuses.items()):
        print(name, status.state, status.reason)
    print("generation", plan.generation)


main()
