"""A real Kubernetes cluster of one node: control plane, kubelet, containerd and kube-proxy.

It has network, mount and process namespaces of its own, so it changes nothing on this machine, and ends as one. Only
the cards are made up: the node announces `iluvatar.com/gpu`, which the scheduler counts and no device stands behind.
"""

import json
import secrets
import shlex
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab import containers, image, processes, system
from lab.cache import CACHE

BIN = CACHE / "envs/cluster/bin"
CARD = "iluvatar.com/gpu"
NODE, ADDRESS, PODS = "node1", "10.88.0.1", "10.88.0.0/24"
PAUSE = "localhost/bi100-lab:pause"
_FLAGS = ["--enable-prefix-caching"]  # with chunked prefill, any request kills an unpatched server
CONTROLLERS = "deployment,replicaset,serviceaccount,endpointslice,garbagecollector,root-ca-cert-publisher"

# The kubelet insists on these, and would set them for the whole machine. It is shown files that already say so.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_CONTAINERD = """\
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{folder}/cni"
"""


def why_not() -> str | None:
    if not (BIN / "kubelet").exists():
        return "needs Kubernetes; run scripts/setup cluster"
    if not Path("/usr/lib/cni/bridge").exists():
        return "needs the CNI plugins; install the packages of requirements/debian.list"
    return containers.why_not_podman() or system.lacking("containerd", "iptables", "nsenter", "openssl", "unshare")


@dataclass
class Cluster:
    folder: Path
    entered: Callable[[], AbstractContextManager[None]]  # inside it, a NodePort is on loopback

    @property
    def client(self) -> Path:
        """kubectl inside the cluster's network, as for `bi100_kubernetes_kubectl`."""
        return self.folder / "kubectl"

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "admin.json"

    def operator(self, *rules: dict[str, Any]) -> Path:
        """The kubeconfig of a user who may do only this."""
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
        return system.run(self.client, f"--kubeconfig={self.kubeconfig}", *arguments)

    def get(self, *arguments: object) -> Any:
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def apply(self, *objects: dict[str, Any]) -> None:
        path = self.folder / "applied.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        self.kubectl("apply", f"--filename={path}")

    def ctr(self, *arguments: object) -> str:
        return system.run("ctr", f"--address={self.folder}/containerd.sock", "--namespace=k8s.io", *arguments)

    def load(self, engine: containers.Engine, *tags: str) -> None:
        """Give the node these images of podman's, as a registry would."""
        archive = self.folder / "images.tar"
        engine.run("save", "--multi-image-archive", f"--output={archive}", *tags)
        self.ctr("images", "import", archive)
        archive.unlink()

    def answers(self, *arguments: object) -> bool:
        with suppress(RuntimeError):
            return bool(self.kubectl(*arguments))
        return False


def _write(path: Path, document: object) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def _kubeconfig(folder: Path, user: str, token: str) -> None:
    server = {"server": "https://127.0.0.1:6443", "certificate-authority": f"{folder}/certs/apiserver.crt"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": server}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
        "current-context": "lab",
    }
    _write(folder / f"{user}.json", config).chmod(0o600)


def _control_plane(folder: Path) -> dict[str, str]:
    tokens = {user: secrets.token_hex() for user in ("admin", "operator", "stranger")}
    users = "{admin},admin,1,system:masters\n{operator},operator,2\n{stranger},stranger,3\n"
    (folder / "tokens.csv").write_text(users.format(**tokens))
    for user, token in tokens.items():
        _kubeconfig(folder, user, token)
    system.run("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
    alone = f"--kubeconfig={folder}/admin.json --secure-port=0 --leader-elect=false"
    return {
        "etcd": "--data-dir=/run/etcd",
        "kube-apiserver": (
            "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
            f"--endpoint-reconciler-type=none --cert-dir={folder}/certs --token-auth-file={folder}/tokens.csv "
            f"--service-account-key-file={folder}/accounts.key --service-account-issuer=lab "
            f"--service-account-signing-key-file={folder}/accounts.key --service-cluster-ip-range=10.89.0.0/24 "
            "--authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP "
            "--disable-admission-plugins=TaintNodesByCondition"
        ),
        "kube-controller-manager": f"{alone} --controllers={CONTROLLERS}",
        "kube-scheduler": alone,
    }


def _node(folder: Path) -> dict[str, str]:
    (folder / "containerd.toml").write_text(_CONTAINERD.format(folder=folder, pause=PAUSE))
    addresses = {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
    _write(folder / "cni/lab.conflist", {"cniVersion": "0.4.0", "name": "lab", "plugins": [bridge]})
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
    }
    as_the_node = f"--kubeconfig={folder}/admin.json --hostname-override={NODE}"
    return {
        "kubelet": f"{as_the_node} --config={_write(folder / 'kubelet.json', kubelet)} --node-ip={ADDRESS}",
        "kube-proxy": f"{as_the_node} --cluster-cidr={PODS} --conntrack-max-per-core=0 --oom-score-adj=0",
    }


def _first_process(folder: Path) -> str:
    """The script that is PID 1 of the cluster."""
    lines = ["set -e", "for each in /run /var/lib /var/log /usr/libexec; do mount -t tmpfs tmpfs $each; done"]
    lines += ["mount --make-rshared /"]  # its copy of the mounts is already cut off from this machine's
    for number, (name, value) in enumerate(_SYSCTLS.items()):
        lines += [f"echo {value} > /run/sysctl{number}", f"mount --bind /run/sysctl{number} /proc/sys/{name}"]
    lines += ["ip link add cni0 type bridge", f"ip address add {ADDRESS}/24 dev cni0", "ip link set cni0 up"]
    lines += [f"containerd --config={folder}/containerd.toml > {folder}/containerd.log 2>&1 &"]
    for name, flags in {**_control_plane(folder), **_node(folder)}.items():
        if name == "kube-controller-manager":  # those from here on need the API server's certificate
            lines += [f"until [ -e {folder}/listening ]; do sleep 0.2; done"]
        lines += [f"{shlex.quote(str(BIN / name))} {flags} > {folder}/{name}.log 2>&1 &"]
    return "\n".join([*lines, "wait"])


def _remove_cgroups(ids: list[str]) -> None:
    """The one thing that outlives the namespaces."""

    def gone(path: Path) -> bool:
        with suppress(OSError):
            path.rmdir()
        return not path.exists()

    root = Path("/sys/fs/cgroup")
    left = [path for each in ids for above in ("", "*/") for path in root.glob(f"{above}k8s.io/{each}")]
    processes.wait_until(lambda: all(map(gone, left)), "the pods' processes to end")


@contextmanager
def cluster(engine: containers.Engine, *tags: str, cards: int = 2) -> Iterator[Cluster]:
    """The node has the lab's image and `tags`, which come from `engine`, a podman."""
    system.require(why_not())
    with system.scratch() as folder, containers.private_network() as entered:
        made, log = Cluster(folder, entered), folder / "cluster.log"
        alone = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with entered():
            first = system.spawn(log, *alone, "bash", "-c", _first_process(folder))
        client = ["nsenter", f"--net=/proc/{first.pid}/ns/net", str(BIN / "kubectl"), f"--cache-dir={folder}/cache"]
        made.client.write_text(f'#!/bin/sh\nexec {shlex.join(client)} "$@"\n')
        made.client.chmod(0o755)

        def wait_for(what: str, *arguments: str) -> None:
            processes.wait_until(lambda: system.alive(first, log) and made.answers(*arguments), what, 300)

        try:
            sleeper = engine.run("create", image.NAME, "sleep", "infinity").strip()
            engine.run("commit", sleeper, PAUSE)
            processes.wait_until(
                lambda: system.alive(first, log) and (folder / "containerd.sock").exists(), "its socket"
            )
            made.load(engine, image.NAME, PAUSE, *tags)
            wait_for("the API server", "get", "--raw=/readyz")
            (folder / "listening").touch()
            wait_for("the node", "wait", f"node/{NODE}", "--for=create", "--for=condition=Ready")
            announced = json.dumps({"status": {each: {CARD: str(cards)} for each in ("capacity", "allocatable")}})
            made.kubectl("patch", "node", NODE, "--subresource=status", f"--patch={announced}")
            wait_for("the default account", "wait", "serviceaccount/default", "--for=create")
            yield made
        finally:
            ids = []
            with suppress(RuntimeError):
                ids = made.ctr("containers", "list", "--quiet").split()
            _end(first)
            _remove_cgroups(ids)


def _end(first: subprocess.Popen[bytes]) -> None:
    """`unshare` returns once its child has ended, which takes every process of the namespace with it."""
    parent = f"\nPPid:\t{first.pid}\n"
    processes.kill(lambda: processes.matching(lambda process: parent in (process / "status").read_text()))
    first.wait()


def site(name: str, node_port: int, replicas: int = 2, **container: Any) -> list[dict[str, Any]]:
    """A Deployment of the lab's image as a site has it before it meets this collection, and its Service."""
    words, labels, (packages, mounted, _) = image.command(8000, _FLAGS), {"app": name}, image.VOLUME.split(":")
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
