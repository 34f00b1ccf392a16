"""The user's kubectl. Documents go in on its standard input, so that no secret is on a command line."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Sequence

from ...module_utils._base import logs, programs
from ...module_utils._base.errors import Failure, Refusal
from .._rollout import holder
from .._rollout.state import Json
from .settings import ClusterSettings

_SECONDS = 60
_LINES_READ = 2000  # of a log
_LINES_SHOWN = 20


class Missing(Failure):
    """The cluster answered, and has no such Deployment."""


class Kubectl:
    """Runs kubectl with the run's kubeconfig, context and namespace."""

    def __init__(self, settings: ClusterSettings, run: holder.LockOwner) -> None:
        self._run = run
        options = {
            "kubeconfig": settings.kubernetes_kubeconfig,
            "context": settings.kubernetes_context,
            "namespace": settings.kubernetes_namespace,
        }
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        self._command = [settings.kubernetes_kubectl, *flags]

    def attempt(self, *words: str, stdin: bytes = b"", seconds: float = _SECONDS) -> tuple[int, str, str]:
        """Run kubectl, and return its exit status, its output and its errors."""
        # Ansible's worker process outlives a playbook that is killed. It must then stop working on the cluster.
        if holder.has_ended(self._run):
            raise SystemExit(1)
        try:
            done = programs.run([*self._command, *words], stdin=stdin, timeout=seconds)
        except subprocess.TimeoutExpired:
            return 1, "", f"no answer in {seconds:g} s"
        except OSError as error:
            raise Refusal(
                f"Can't run {self._command[0]}: {error.strerror}. Install kubectl, or set bi100_kubernetes_kubectl."
            ) from None
        return done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace").strip()

    def json(self, *words: str, document: object = None) -> Json:
        """Run kubectl with `document` as its input, and return the JSON that it prints. Raise if it fails."""
        status, output, errors = self.attempt(*words, "--output=json", stdin=json.dumps(document).encode())
        if status:
            # Leave out the lines that kubectl logs about its own retries.
            lines = [line for line in errors.splitlines() if "Unhandled Error" not in line]
            raise Failure(f"kubectl {words[0]} failed: {' '.join(lines)[-600:].rstrip('.')}.")
        return dict(json.loads(output or "{}"))

    def deployment(self, name: str) -> Json:
        """Return the Deployment of that name, or raise `Missing`."""
        deployment = self.json("get", "deployment", name, "--ignore-not-found", "--show-managed-fields")
        if not deployment:
            raise Missing(f"There is no Deployment {name}. Check bi100_kubernetes_namespace and the context.")
        return deployment

    def may(self, verb: str, subresource: str) -> bool:
        """Return whether the kubeconfig's user may use `verb` on this subresource of pods."""
        status, _, _ = self.attempt("auth", "can-i", verb, "pods", f"--subresource={subresource}")
        return status == 0

    def patch(self, deployment: Json, operations: Sequence[Json], dry_run: bool = False) -> Json:
        """Apply a JSON patch, and return the patched Deployment.

        It fails, and changes nothing, if anyone has changed the Deployment since it was read.
        """
        unchanged = {"op": "test", "path": "/metadata/generation", "value": deployment["metadata"]["generation"]}
        words = ["deployment", deployment["metadata"]["name"], "--type=json", "--patch-file=/dev/stdin"]
        options = ["--dry-run=server"] if dry_run else []
        return self.json("patch", *words, "--show-managed-fields", *options, document=[unchanged, *operations])

    def ask(
        self, pod: str, container: str, command: Sequence[str], stdin: bytes = b"", seconds: float = _SECONDS
    ) -> Json:
        """Run a command in a pod, and return the JSON that it prints, whatever its exit status."""
        options = [f"--container={container}"]
        if stdin:
            options.append("--stdin")
        _, output, errors = self.attempt("exec", pod, *options, "--", *command, stdin=stdin, seconds=seconds)
        try:
            return dict(json.loads(output))
        except (ValueError, TypeError):
            printed = errors or output or "it printed nothing"
            raise Failure(" ".join(printed.split())[-400:]) from None

    def log(self, pod: str, container: str, may_have_served: bool) -> str:
        """Return the end of a container's log, without any client's text.

        If the container has restarted, this is the log of its previous run. `may_have_served` is true if the pod may
        have had requests.
        """
        for more in (["--previous"], []):
            status, output, _ = self.attempt("logs", pod, f"--container={container}", f"--tail={_LINES_READ}", *more)
            if not status and output.strip() and not output.startswith("unable to retrieve"):
                is_whole = output.count("\n") < _LINES_READ
                shareable = logs.shareable(output.strip(), from_start=is_whole and not may_have_served)
                lines = logs.without_polls(shareable).split("\n")
                return "\n".join(lines[-_LINES_SHOWN:])[-4000:]
        return ""
