"""Time a whole rollout against what its servers need anyway. Needs root, sshd and HAProxy.

Run it from the top of the checkout: PYTHONPATH=.:collections python benchmarks/rollout_speed.py
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from lab import haproxy, processes, ssh, system
from lab.cache import ROOT
from lab.fleet import CACHE_FLAGS, Lab
from lab.load import load

OWN_STEPS = ("smoke baseline", "service stopped", "probe", "service started", "smoke")  # as reports name them


def seconds(node: dict[str, Any], step: str) -> float:
    """Return the time of a step on the node, so without Ansible, SSH, or the wait for its turn to probe."""
    times = [row["seconds"] for row in node["steps"] if row["step"] == step]
    if not times:
        sys.exit(f"A node's report lacks the step {step}, so the nodes' own time can't be summed.")
    return sum(times)


def roll(folder: Path, nodes: int, waves: str) -> None:
    with (
        Lab(folder / "lab").up(nodes, dtype="float32", cache_flags=()) as lab,
        ssh.ssh_hosts(lab),
        haproxy.haproxy({node.name: node.port for node in lab.nodes}) as balancer,
    ):
        for node in lab.nodes:
            node.vars["bi100_service_command"] += CACHE_FLAGS
        lab.save()
        processes.wait_until(lambda: all(row["status"] == "UP" for row in balancer.servers().values()), "HAProxy")
        settings = {
            "bi100_haproxy_socket": str(balancer.socket),
            "bi100_prefill_policy": "fastest",
            "bi100_report_dir": str(folder),
            "bi100_waves": waves,
        }
        command = [str(Path(sys.executable).with_name("ansible-playbook")), "-i", str(lab.inventory), "site.yml"]
        with load(balancer.port, pause=1) as tally:
            started = time.monotonic()
            subprocess.run([*command, "-e", json.dumps(settings)], cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
            whole = time.monotonic() - started

    report = json.loads((folder / "latest.json").read_text())
    own = 0.0
    for wave in report["waves"]:
        slowest = {step: max(seconds(report["nodes"][name], step) for name in wave) for step in OWN_STEPS}
        own += sum(slowest.values())
        print(f"{' '.join(wave):24}", "  ".join(f"{step} {value:.1f} s" for step, value in slowest.items()))
    print(f"whole rollout {whole:.1f} s, the waves' own steps {own:.1f} s: ratio {whole / own:.2f} (target 1.5)")
    print(f"longest start {max(seconds(node, 'service started') for node in report['nodes'].values()):.1f} s")
    print(f"streams: {tally.complete} complete, {tally.failed} failed, {tally.cut} cut")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=4)
    parser.add_argument("--waves", default="1,50%")
    args = parser.parse_args()
    with system.scratch() as folder:
        roll(folder, args.nodes, args.waves)


if __name__ == "__main__":
    main()
