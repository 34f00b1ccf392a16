"""Real sshd hosts, each on its own loopback address, with its own /usr/local, /run, users and host name."""

import json
import os
import random
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lab import processes, system
from lab.fleet import Lab
from plugins.module_utils._base import procs

FIRST_UID = 61000

# Arguments: the host's name, its /usr/local, and a folder to lay over /etc. It lives until its input closes.
_ENTER_HOST = """
set -e
echo "$1" > /proc/sys/kernel/hostname
mount --bind "$2" /usr/local
mount -t tmpfs -o mode=755 tmpfs /run
for file in "$3"/*; do mount --bind "$file" "/etc/${file##*/}"; done
mkdir /run/sshd /run/home
grep :/run/home/ /etc/passwd | while IFS=: read -r _ _ uid gid _ home _; do install -d -o "$uid" -g "$gid" "$home"; done
echo ready
exec cat
"""


def why_not() -> str | None:
    """Return why this machine can't run SSH hosts, or None if it can."""
    return system.lacking("sshd", "ssh", "ssh-keygen", "unshare", "nsenter", "sudo", root=True)


class Access:
    """Generated keys and a port, and both sides' settings for them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = processes.free_port()
        self._network = f"127.{random.SystemRandom().randrange(1, 255)}"
        for name in ("host_key", "login_key"):
            system.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", folder / name)
        (folder / "known_hosts").write_text(f"* {(folder / 'host_key.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"UserKnownHostsFile {folder}/known_hosts\nIdentityFile {folder}/login_key\nIdentitiesOnly yes\n"
            f"Port {self.port}\nBatchMode yes\nKexAlgorithms curve25519-sha256\n"
        )

    def address(self, index: int) -> str:
        """Return the loopback address of the host with this index."""
        return f"{self._network}.{index // 250}.{index % 250 + 1}"

    def sshd_config(self, address: str) -> str:
        return (
            f"ListenAddress {address}:{self.port}\nHostKey {self.folder}/host_key\n"
            f"AuthorizedKeysFile {self.folder}/login_key.pub\nAuthenticationMethods publickey\n"
            "StrictModes no\nUsePAM no\nPidFile none\nSubsystem sftp internal-sftp\n"
        )

    def variables(self, address: str, user: str) -> dict[str, Any]:
        """Return the host variables with which Ansible logs in at the address."""
        return {
            "ansible_connection": "ssh",
            "ansible_host": address,
            "ansible_port": self.port,
            "ansible_user": user,
            "ansible_ssh_common_args": f"-F {self.folder}/ssh_config",
            "ansible_python_interpreter": "/usr/bin/python3",
        }

    def run(self, address: str, user: str, command: str) -> str:
        """Run a shell command over SSH, and return its output."""
        return system.run("ssh", "-F", self.folder / "ssh_config", f"{user}@{address}", command)


class SshHost:
    """One host: a process that keeps its namespaces alive, and an sshd inside them."""

    def __init__(self, name: str, address: str, user: str, access: Access, usr_local: Path) -> None:
        self.name = name
        self.address = address
        self.user = user
        self.usr_local = usr_local
        self._access = access
        self.vars = access.variables(address, user)
        self._config = access.folder / f"{name}.conf"
        self._log = access.folder / f"{name}.log"
        self._config.write_text(access.sshd_config(address))
        enter = ["unshare", "--mount", "--uts", "sh", "-c", _ENTER_HOST, "sh", name, str(usr_local)]
        self._keeper = subprocess.Popen(
            [*enter, access.folder / "etc"], env=system.environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        if not (self._keeper.stdout and self._keeper.stdout.readline()):
            raise RuntimeError(f"could not make the namespaces of {name}; see the standard error")
        self._namespace = os.readlink(f"/proc/{self._keeper.pid}/ns/mnt")
        self._sshd: subprocess.Popen[bytes] | None = None

    def run(self, command: str) -> str:
        """Run a shell command over SSH as the login user, and return its output."""
        return self._access.run(self.address, self.user, command)

    def launch(self) -> None:
        """Start the host's sshd, without waiting for it."""
        enter = ["nsenter", "--target", self._keeper.pid, "--mount", "--uts"]
        self._sshd = system.spawn(self._log, *enter, "/usr/sbin/sshd", "-D", "-e", "-f", self._config)

    def wait(self) -> None:
        """Wait until the host's sshd accepts connections."""

        def ready() -> bool:
            assert self._sshd, "launch() comes first"
            return system.alive(self._sshd, self._log) and processes.accepts(self._access.port, self.address)

        processes.wait_until(ready, f"sshd of {self.name}")

    def start(self) -> None:
        """Make the host reachable again after `stop`."""
        self.launch()
        self.wait()

    def stop(self) -> None:
        """Make the host unreachable, cutting its open connections. Whatever else runs on it goes on."""
        self._kill(program="sshd")

    def close(self) -> None:
        """Kill all that runs on the host, and let its namespaces go."""
        self._kill(program="")
        self._keeper.communicate()

    def _kill(self, program: str) -> None:
        """Kill the host's processes whose program's name begins with `program`."""

        def on_this_host(process: procs.Process) -> bool:
            inside = os.readlink(f"/proc/{process.pid}/ns/mnt") == self._namespace and process.pid != self._keeper.pid
            return inside and Path(f"/proc/{process.pid}/exe").readlink().name.startswith(program)

        processes.kill(lambda: processes.matching(on_this_host))
        if self._sshd:
            self._sshd.wait()


@contextmanager
def ssh_hosts(fleet: int | Lab, user: str = "root", other_users: Sequence[str] = ()) -> Iterator[list[SshHost]]:
    """Start so many empty hosts, or one in front of each node of a lab, and yield them.

    A lab's inventory then reaches its nodes by SSH. A login `user` other than root may sudo. That user, and
    `other_users`, exist only on these hosts. On leaving, everything that runs on the hosts is killed.
    """
    system.require(why_not())
    with system.scratch() as folder, ExitStack() as stack:
        access = Access(folder)
        if isinstance(fleet, Lab):
            roots = {node.name: node.folder / "usr/local" for node in fleet.nodes}
        else:
            roots = {f"node{number}": folder / f"node{number}" for number in range(1, fleet + 1)}
        _write_etc(folder / "etc", list(roots), user, other_users)
        hosts = []
        for index, (name, usr_local) in enumerate(roots.items()):
            usr_local.mkdir(exist_ok=True)
            host = SshHost(name, access.address(index), user, access, usr_local)
            hosts.append(host)
            stack.callback(host.close)
            host.launch()
        for host in hosts:
            host.wait()
        if isinstance(fleet, Lab):
            for host in hosts:
                fleet[host.name].vars |= host.vars
            fleet.save()
        yield hosts


def write_inventory(path: Path, hosts: Sequence[Any], **variables: object) -> Path:
    """Write an inventory of anything with a `name` and `vars`, in the group `inference`. `path` must end in .json."""
    path.write_text(json.dumps({"inference": {"hosts": {host.name: host.vars | variables for host in hosts}}}))
    return path


def _write_etc(etc: Path, names: list[str], login: str, others: Sequence[str]) -> None:
    """Write the files that are laid over each host's /etc: its users, their rights, and the hosts' names."""
    ids = {name: uid for uid, name in enumerate([login, *others], FIRST_UID)} | {"root": 0}
    passwd = [f"{name}:x:{uid}:{uid}::/run/home/{name}:/bin/sh" for name, uid in ids.items()]
    files = {
        "passwd": [*passwd, "sshd:x:60999:65534::/run/sshd:/bin/false", "nobody:x:65534:65534::/:/bin/false"],
        "group": [*(f"{name}:x:{uid}:" for name, uid in ids.items()), "tty:x:5:", "nogroup:x:65534:"],
        "shadow": [f"{name}:*:::::::" for name in ids],
        "sudoers": [f"{name} ALL=(ALL:ALL) NOPASSWD: ALL" for name in ("root", login)],
        "hosts": [f"127.0.0.1 {name}" for name in ("localhost", *names)],
    }
    etc.mkdir()
    for name, lines in files.items():
        (etc / name).write_text("\n".join([*lines, ""]))
        (etc / name).chmod(0o644)
