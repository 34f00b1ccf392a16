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

    def __post_init__(self):
        latest = self.reports / "latest.json"  # read now, since the next run replaces it
        self.report = json.loads(latest.read_text()) if latest.exists() else None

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
    """For a run that the test may interrupt. Its modules are never forks, so that signals reach them as they would."""
    return _start(playbook, inventory, *arguments, env={"BI100_FORK_MODULES": "", **(env or {})}, **variables)


def _start(playbook, inventory, *arguments, env=None, **variables):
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
    process = _start(playbook, inventory, *arguments, **options)
    output = process.communicate()[0]
    return Run(process.returncode, output, Path(options.get("bi100_report_dir", Path(inventory).parent / "reports")))
