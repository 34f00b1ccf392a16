"""A real Kubernetes control plane in a network of its own, with one node of `lab/kubernetes_stand_ins`.

The cards are made up: the node announces `iluvatar.com/gpu`, which the scheduler counts and no device stands behind.
"""

import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lab import containers, image, processes, system
from lab.cache import CACHE

BIN = CACHE / "envs/cluster/bin"
CARD = "iluvatar.com/gpu"
STAND_IN_PROGRAM = Path(__file__).with_name("kubernetes_stand_ins") / "bi100"
_FLAGS = ["--enable-prefix-caching"]  # no chunked prefill, since with that any request kills an unpatched server
CONTROLLERS = "deployment,replicaset,serviceaccount,endpointslice,garbagecollector,root-ca-cert-publisher"


def why_not() -> str | None:
    """Return why this machine can't run a cluster, or None if it can."""
    if not (BIN / "kube-apiserver").exists():
        return "needs Kubernetes; run scripts/setup cluster"
    return containers.why_not_podman() or system.lacking("ip", "nsenter", "openssl")


@dataclass
class Cluster:
    """A running cluster, and the ways in which a test talks to it."""

    folder: Path
    # Moves this thread into the cluster's network, where a NodePort is on loopback.
    entered: Callable[[], AbstractContextManager[None]]
    daemons: dict[Path, subprocess.Popen[bytes]] = field(default_factory=dict)  # by the path of each one's log

    @property
    def client(self) -> Path:
        """The path of a kubectl that runs inside the cluster's network, as for `bi100_kubernetes_kubectl`."""
        return self.folder / "kubectl"

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "admin.json"

    def operator(self, *rules: dict[str, Any]) -> Path:
        """Give the user `operator` a role with only these rules, and return that user's kubeconfig."""
        self.apply(
            {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "op"}, "rules": rules}
        )
        self.kubectl("create", "rolebinding", "op", "--role=op", "--user=operator")
        return self.folder / "operator.json"

    @property
    def stranger(self) -> Path:
        """The kubeconfig of a user with no role."""
        return self.folder / "stranger.json"

    def kubectl(self, *arguments: object) -> str:
        """Run kubectl as the administrator, and return its output."""
        return system.run(self.client, f"--kubeconfig={self.kubeconfig}", *arguments)

    def get(self, *arguments: object) -> Any:
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def apply(self, *objects: dict[str, Any]) -> None:
        path = self.folder / "applied.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        self.kubectl("apply", f"--filename={path}")

    def alive(self) -> bool:
        """Return True if all of the cluster's programs run, and else raise with the log of one that has ended."""
        return all(system.alive(daemon, log) for log, daemon in self.daemons.items())

    def answers(self, *arguments: object) -> bool:
        """Return whether this kubectl command succeeds and prints something."""
        with suppress(RuntimeError):
            return bool(self.kubectl(*arguments))
        return False


def _write_kubeconfig(folder: Path, user: str, token: str) -> None:
    """Write a user's kubeconfig into the folder."""
    server = {"server": "https://127.0.0.1:6443", "certificate-authority": f"{folder}/certs/apiserver.crt"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": server}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
        "current-context": "lab",
    }
    path = folder / f"{user}.json"
    path.write_text(json.dumps(config))
    path.chmod(0o600)


def _prepare_control_plane(folder: Path) -> dict[str, str]:
    """Write the users' tokens and the accounts' key. Return the flags of each program of the control plane."""
    tokens = {user: secrets.token_hex() for user in ("admin", "operator", "stranger")}
    users = "{admin},admin,1,system:masters\n{operator},operator,2\n{stranger},stranger,3\n"
    (folder / "tokens.csv").write_text(users.format(**tokens))
    for user, token in tokens.items():
        _write_kubeconfig(folder, user, token)
    system.run("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
    alone = f"--kubeconfig={folder}/admin.json --secure-port=0 --leader-elect=false"
    return {
        "etcd": f"--data-dir={folder}/etcd --unsafe-no-fsync",
        "kube-apiserver": (
            "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
            f"--endpoint-reconciler-type=none --cert-dir={folder}/certs --token-auth-file={folder}/tokens.csv "
            f"--service-account-key-file={folder}/accounts.key --service-account-issuer=lab "
            f"--service-account-signing-key-file={folder}/accounts.key --service-cluster-ip-range=10.89.0.0/24 "
            "--authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP "
            "--disable-admission-plugins=TaintNodesByCondition "
            "--feature-gates=TranslateStreamCloseWebsocketRequests=false"  # the node speaks WebSocket, and no SPDY
        ),
        "kube-controller-manager": f"{alone} --controllers={CONTROLLERS}",
        "kube-scheduler": alone,
    }


def _end(daemon: subprocess.Popen[bytes]) -> None:
    """Kill a program with its process group, since the node's calls of podman would outlive it."""
    daemon.kill()
    with suppress(ProcessLookupError):
        os.killpg(daemon.pid, signal.SIGKILL)


@contextmanager
def cluster(engine: containers.Engine, cards: int = 2) -> Iterator[Cluster]:
    """Start a cluster with one node that has so many cards, and yield it.

    The node's containers and images are those of `engine`, a private podman, which removes what is left of them.
    """
    system.require(why_not())
    with system.scratch() as folder, containers.private_network() as entered, ExitStack() as stack:
        running = Cluster(folder, entered)
        flags = _prepare_control_plane(folder)

        def start(name: str, *command: object) -> subprocess.Popen[bytes]:
            log = folder / f"{name}.log"
            with entered():
                running.daemons[log] = stack.enter_context(system.spawn(log, "setsid", *command))
            stack.callback(_end, running.daemons[log])
            return running.daemons[log]

        def start_component(name: str) -> subprocess.Popen[bytes]:
            return start(name, BIN / name, *flags[name].split())

        def wait_for(what: str, *arguments: str) -> None:
            processes.wait_until(lambda: running.alive() and running.answers(*arguments), what, 300)

        etcd = start_component("etcd")
        network = f"--net=/proc/{etcd.pid}/ns/net"
        client = ["nsenter", network, str(BIN / "kubectl"), f"--cache-dir={folder}/cache"]
        running.client.write_text(f'#!/bin/sh\nexec {shlex.join(client)} "$@"\n')
        running.client.chmod(0o755)
        start_component("kube-apiserver")
        wait_for("the API server", "get", "--raw=/readyz")  # the others need its certificate
        start_component("kube-controller-manager")
        start_component("kube-scheduler")
        settings = {**engine.environment, "PYTHONPATH": Path(__file__).parent.parent}
        node = ["env", *(f"{name}={value}" for name, value in settings.items()), sys.executable]
        capacity = {"cpu": "8", "memory": "16Gi", "pods": "20", CARD: str(cards)}
        start("node", *node, "-m", "lab.kubernetes_stand_ins", folder, json.dumps(capacity))
        wait_for("the node", "get", "nodes", "--output=name")
        wait_for("the default account", "get", "serviceaccount/default")
        yield running


def idlers(name: str, replicas: int, shared: Path) -> dict[str, Any]:
    """Return a Deployment with the default strategy, whose pods each request a card and do nothing.

    The folder `shared` is mounted in all of them, for STAND_IN_PROGRAM to use.
    """
    idler = {
        "name": "idler",
        "image": image.NAME,
        "command": ["sh", "-c", "trap exit TERM; sleep infinity & wait"],
        "resources": {"limits": {CARD: "1"}},
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }
    pod = {"containers": [idler], "volumes": [{"name": "shared", "hostPath": {"path": str(shared)}}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def site(name: str, node_port: int, replicas: int = 2, **container: Any) -> list[dict[str, Any]]:
    """Return a Deployment of the lab's image and its Service, as a site has them before it meets this collection."""
    words = image.command(8000, _FLAGS)
    labels = {"app": name}
    packages, mounted, _ = image.VOLUME.split(":")
    server = {
        "name": "vllm",
        "image": image.NAME,
        "command": words[:3],
        "args": words[3:],
        "env": [{"name": "BI100_LAB_POD", "value": "1"}],
        "resources": {"limits": {CARD: "1"}},
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 2, "timeoutSeconds": 30},
        "volumeMounts": [{"name": "packages", "mountPath": mounted, "readOnly": True}],
        **container,
    }
    pod = {"containers": [server], "volumes": [{"name": "packages", "hostPath": {"path": packages}}]}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    service = {"type": "NodePort", "selector": labels, "ports": [{"port": 8000, "nodePort": node_port}]}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": service},
    ]
