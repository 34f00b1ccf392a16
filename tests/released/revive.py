"""Start the server that a running.json names, and note its process there, as if it had run since that was written."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

path = Path(sys.argv[1])
record = json.loads(path.read_text())
launch = record["launch"]
env = {**launch["env"], "BI100_SERVER": str(path.parent)}
with (path.parent / "server.log").open("w") as log:
    server = subprocess.Popen(
        launch["command"], cwd=launch["dir"], env=env, stdout=log, stderr=log, start_new_session=True
    )
while server.poll() is None:
    with socket.socket() as client:
        if client.connect_ex(("127.0.0.1", launch["port"])) == 0:
            break
    time.sleep(0.05)
process = [server.pid, int(Path(f"/proc/{server.pid}/stat").read_text().split()[21])]
path.write_text(json.dumps({**record, "server": process, "processes": [process]}))
sys.exit(server.returncode)
