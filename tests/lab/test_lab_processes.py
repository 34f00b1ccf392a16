"""The lab finds and ends its processes, whatever they are in the middle of."""

import signal
import subprocess

from lab import processes


def test_a_process_is_found_also_while_it_becomes_another_program(tmp_path):
    again = 'exec sh -c "$0" "$0" "$1"'
    with subprocess.Popen(["sh", "-c", again, again, tmp_path], env={"WHO": str(tmp_path)}) as wrapper:
        try:
            for _ in range(200):
                assert processes.with_variable("WHO", str(tmp_path)) == [wrapper.pid]
                assert processes.with_argument(tmp_path) == [wrapper.pid]
        finally:
            wrapper.kill()


def test_killing_goes_on_after_one_look_that_missed_the_process():
    with subprocess.Popen(["sleep", "60"]) as sleeper:
        looks = iter([[], [sleeper.pid]])
        processes.kill(lambda: next(looks, []))
    assert sleeper.returncode == -signal.SIGKILL
