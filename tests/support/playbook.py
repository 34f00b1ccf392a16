"""Run ansible-playbook as a user would, from the top of the checkout."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent


@dataclass
class Run:
    status: int
    output: str
    reports: Path

    @property
    def report(self):
        return json.loads((self.reports / "latest.json").read_text())

    @property
    def nodes(self):
        return self.report["nodes"]

    @property
    def outcomes(self):
        return {name: node["outcome"] for name, node in self.nodes.items()}

    def passed(self):
        assert self.status == 0, self.output
        return self

    def failed(self):
        assert self.status != 0, self.output
        return self


def start(playbook, inventory, *arguments, env=None, **variables):
    """`variables` become extra variables. Reports go to `reports` beside the inventory."""
    path = ROOT / "playbooks" / f"{playbook}.yml" if isinstance(playbook, str) else playbook
    extra = json.dumps({"bi100_report_dir": Path(inventory).parent / "reports", **variables}, default=str)
    return subprocess.Popen(
        [BIN / "ansible-playbook", "-i", inventory, path, "-e", extra, *arguments],
        cwd=ROOT,
        env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def play(playbook, inventory, *arguments, **options):
    """`playbook` is one of ours by name, such as "site", or a Path."""
    process = start(playbook, inventory, *arguments, **options)
    output = process.communicate()[0]
    return Run(process.returncode, output, Path(options.get("bi100_report_dir", Path(inventory).parent / "reports")))
