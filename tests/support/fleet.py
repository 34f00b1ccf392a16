"""What the tests on real servers share."""

import hashlib
import json
from pathlib import Path

FAULTS = str(Path(__file__).parent / "faults")
# The quickest probe that still leaves evidence.
QUICK = {"bi100_prefill_policy": "fallback", "bi100_prefill_kernels": ["safe"]}
# No probe at all, for tests of what happens around the server.
UNPROBED = {"bi100_patches": ["triton_import"]}


def configure(lab, **variables):
    for node in lab.nodes:
        node.vars.update(variables)
    lab.save()


def add_flags(node, *flags):
    node.vars["bi100_service_command"] = [*node.vars["bi100_service_command"], *flags]


def set_fault(node, name):
    (node.folder / "home/fault").write_text(name)


def count_starts(node):
    """From now on the node's command notes each start, whatever the collection says of itself."""
    log = node.folder / "starts"
    log.touch()
    node.vars["bi100_service_command"] = ["/bin/sh", "-c", 'echo >> "$0"; exec "$@"', str(log)] + node.vars[
        "bi100_service_command"
    ]


def starts(node):
    return len((node.folder / "starts").read_text())


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def role_playbook(folder, role):
    path = Path(folder) / f"{role}.yml"
    path.write_text(json.dumps([{"hosts": "inference", "gather_facts": False, "roles": [f"bi100.fleet.{role}"]}]))
    return path
