"""Make a scenario's node in the lab that BI100_LAB names, in place of whatever an interrupted run left there."""

import argparse
import os
import sys
from pathlib import Path

from lab import bare
from lab.fleet import CACHE_FLAGS, Lab
from lab.node import Node

OWN_PROCESSES = ["unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-c", 'setsid "$@" & exec sleep 1h', "sh"]


def serve_unknown(node: Node) -> None:
    """Start its server among process ids of its own, have Ansible work there, and forget how it was started."""
    command = node.vars["lab_command"] = node.vars["bi100_service_command"]
    node.vars["bi100_service_command"] = [*OWN_PROCESSES, *command]
    unshare = node.launch()
    node.wait(unshare)
    first = Path(f"/proc/{unshare.pid}/task/{unshare.pid}/children").read_text().strip()
    python = node.folder / "python"
    python.write_text(f'#!/bin/sh\nexec nsenter --target={first} --pid --mount {sys.executable} "$@"\n')
    python.chmod(0o755)
    node.vars["ansible_python_interpreter"] = str(python)
    for name in ("bi100_service_command", "bi100_service_dir", "bi100_env"):
        del node.vars[name]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serving", action="store_true", help="start its unpatched server")
    parser.add_argument("--unknown", action="store_true", help="start it as the only one to be discovered; needs root")
    parser.add_argument("--no-cache", action="store_true", help="serve without chunked prefill and prefix caching")
    parser.add_argument("--only", nargs=2, metavar=("DISTRIBUTION", "VERSION"), help="install this in place of vLLM")
    args = parser.parse_args()

    lab = Lab(os.environ["BI100_LAB"])
    lab.down()
    if args.only:
        node = bare.add(lab, *args.only)
    else:
        node = lab.up(1, start=args.serving, cache_flags=() if args.no_cache else CACHE_FLAGS)["node1"]
        node.vars["lab_port"] = node.port
    if args.unknown:
        serve_unknown(node)
    node.vars |= {
        "lab_folder": str(node.folder),
        "lab_site": str(node.site),
        "bi100_report_dir": str(node.folder / "reports"),
        "bi100_prefill_policy": "fallback",  # with one kernel, a probe is quick
        "bi100_prefill_kernels": ["safe"],
    }
    lab.save()


if __name__ == "__main__":
    main()
