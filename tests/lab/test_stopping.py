"""A lab leaves no process behind."""

import subprocess

from lab.node import MARKER, Node
from plugins.module_utils._base import procs


def test_a_worker_that_hides_its_environment_stops_with_its_server(tmp_path):
    command = ["/bin/sh", "-c", "/usr/bin/env -i /bin/sh -c 'echo $$; exec /bin/sleep 600' & wait"]
    with subprocess.Popen(command, env={MARKER: str(tmp_path)}, stdout=subprocess.PIPE) as server:
        worker = procs.find(int(server.stdout.readline()))
        Node("node1", tmp_path, {}).stop()
    assert not worker.alive()
