"""cpu_time.py FILE COMMAND...: run the command, and write its CPU seconds to the file.

Unlike `time`, this counts servers that have left their parent: it adopts them, and reaps them as they end.
"""

import ctypes
import os
import sys
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def main() -> int:
    file, *command = sys.argv[1:]
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = os.spawnvp(os.P_NOWAIT, command[0], command)
    ended = 0
    while ended != child:
        ended, status = os.wait()
    times = os.times()
    Path(file).write_text(str(times.children_user + times.children_system))
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main())
