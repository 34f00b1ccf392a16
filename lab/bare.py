"""A lab node that has only FlashInfer or SGLang installed: no vLLM, and no server."""

import sys

from lab import extras
from lab.fleet import Lab
from lab.node import MARKER, SITE, Node


def add(lab: Lab, distribution: str, version: str) -> Node:
    """Add a node that has only this release installed, and return it."""
    name = f"node{len(lab.nodes) + 1}"
    folder = lab.folder / name
    (folder / SITE).mkdir(parents=True)
    environment = extras.add(folder / SITE, distribution, version)
    environment |= {"PYTHONPATH": str(folder / SITE), "HOME": str(folder), "OMP_NUM_THREADS": "1", MARKER: str(folder)}
    variables = {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "bi100_python": sys.executable,
        "bi100_env": environment,
        "bi100_state_dir": str(folder / "state"),
    }
    lab.nodes.append(Node(name, folder, variables))
    lab.save()
    return lab[name]
