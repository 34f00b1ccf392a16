"""What the tests on real servers share."""

import hashlib
import json
from pathlib import Path

from tests.support.playbook import play

FAULTS = str(Path(__file__).parent / "faults")
# The quickest probe that still leaves evidence.
QUICK = {"bi100_prefill_policy": "fallback", "bi100_prefill_kernels": ["safe"]}
# Without long_decode, whose probe and whose part of the gate take time too.
PREFILL_ONLY = ["triton_import", "triton_tiles", "prefill_dispatch", "prefix_cache_fix", "stream_usage"]
LEAN = {**QUICK, "bi100_patches": PREFILL_ONLY}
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


def audit(lab, *arguments, **variables):
    """The kinds of finding by node, which must agree with the exit status, and the report's nodes."""
    run = play("audit", lab.inventory, *arguments, **variables)
    nodes = json.loads((run.reports / "audit.json").read_text())["nodes"]
    kinds = {name: [each["kind"] for each in node["findings"]] for name, node in nodes.items() if node["findings"]}
    assert run.status == (2 if kinds else 0), run.output
    return kinds, nodes
