"""A lab: a folder of nodes, and their inventory. Any number of labs can run side by side."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from lab import models, processes, trees
from lab.node import BIN, MARKER, PYTHON, SERVED_NAME, Node, add_python, add_script, install
from lab.site_command import SiteCommand

# These give the demo three different results. On node1 Triton serves. On node2 the probe rejects it, since Triton's
# interpreter gives wrong numbers in bfloat16. On node3 it loses on speed, since the interpreter is slow.
POLICIES = {"node1": "triton", "node2": "triton"}
CPU_DTYPES = {"node2": "bfloat16"}

SHAPES = {"cpu": models.Shape(heads=4, kv_heads=2, head_size=64), "cuda": models.Shape(4, 1, 256)}
CONTEXT_TOKENS = {"cpu": 2048, "cuda": 40960}
CHUNK_TOKENS = {"cpu": 64, "cuda": 8192}
COMMON_FLAGS = [
    *("--served-model-name", SERVED_NAME, "--max-num-seqs", "8", "--swap-space", "0"),
    *("--guided-decoding-backend", "lm-format-enforcer", "--enforce-eager", "--disable-frontend-multiprocessing"),
]
CARD_DECODE_LIMIT = 32768
CACHE_FLAGS = ("--enable-chunked-prefill", "--enable-prefix-caching")


def server_command(python: str, model: str, port: int, dtype: str, device: str, flags: Sequence[str]) -> list[str]:
    """Return the lab's command for a vLLM 0.6.3 server. `flags` come last, so they override the others."""
    server = [python, "-m", "vllm.entrypoints.openai.api_server", "--model", model, "--port", str(port)]
    context = CONTEXT_TOKENS[device]
    batch = CHUNK_TOKENS[device] if "--enable-chunked-prefill" in flags else context
    limits = ["--max-model-len", str(context), "--max-num-batched-tokens", str(batch)]
    return [*server, "--dtype", dtype, *limits, *COMMON_FLAGS, *flags]


class Lab:
    """A folder of nodes, with their inventory.

    `with Lab(folder).up(nodes=1) as lab:` gives `lab.inventory` and `lab["node1"]`, and removes it all afterwards.
    """

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).resolve()
        self.inventory = self.folder / "inventory.json"
        hosts = json.loads(self.inventory.read_text())["inference"]["hosts"] if self.inventory.exists() else {}
        self.nodes = [Node(name, self.folder / name, variables) for name, variables in hosts.items()]

    def __getitem__(self, name: str) -> Node:
        for node in self.nodes:
            if node.name == name:
                return node
        names = ", ".join(node.name for node in self.nodes)
        raise LookupError(f"no node {name} in {self.folder}; it has {names or 'none'}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    def up(
        self,
        nodes: int = 3,
        *,
        start: bool = True,
        model: str | None = None,
        device: str = "cpu",
        tp: int | None = None,
        dtype: str | None = None,
        flags: Sequence[str] = (),
        cache_flags: Sequence[str] = CACHE_FLAGS,
        python: str = sys.executable,
        packages: str = "",
        tree: Path | str | None = None,
        decode_limit: int | None = None,
        command: Sequence[str] = (),
        default_front_end: bool = False,
    ) -> Self:
        """Make the nodes that are missing, and start the servers that aren't running.

        `flags` come last on the command line, so they override the lab's. With `cache_flags=()`, a server never reads
        its cache in a prefill, and so answers even unpatched. `packages` is a PYTHONPATH for a `python` that lacks
        torch and the rest. `tree` is a real vLLM folder to serve in place of the lab's imitation of the vendor's build.
        `decode_limit` is the length above which the virtual device's decode kernel fails, and also the nodes'
        `bi100_decode_limit`.

        `default_front_end` runs vLLM's engine in a process of its own, as vLLM does by default. That starts more
        slowly, but aborts the request of a client that hangs up.

        `command` is a user's own server command. It replaces the lab's, so `dtype`, the flags and the front end are
        ignored.
        """
        site = SiteCommand.read(command) if command else None
        if site and not decode_limit:  # a user's own decode code is written for the real card's limit
            decode_limit = CARD_DECODE_LIMIT
        adds_nodes = nodes > len(self.nodes)
        package = trees.find(tree) if tree and adds_nodes else None
        weights = str(_weights(model, site, device))
        if not tp:
            tp = site.ranks if site else 1
        made_with = {"tree": str(package or ""), "model": weights, "device": device, "tp": tp, "command": list(command)}
        for number in range(len(self.nodes) + 1, nodes + 1):
            name = f"node{number}"
            port = processes.free_port([node.port for node in self.nodes])
            with self._new_node(name) as node:
                node.vars |= _install(node.folder, python, device, packages, package, decode_limit)
                if site:
                    server = site.for_node(node.folder, weights, port, tp, CONTEXT_TOKENS[device], CHUNK_TOKENS[device])
                    _fit_for_site(node, site, python)
                else:
                    options = ["--tensor-parallel-size", str(tp), *cache_flags, *flags]
                    server = server_command(python, weights, port, dtype or _dtype(name, device), device, options)
                    node.vars["bi100_prefill_policy"] = POLICIES.get(name, "fastest")
                    if default_front_end:
                        server.remove("--disable-frontend-multiprocessing")
                node.vars |= {"bi100_service_command": server, "lab_made_with": made_with}
        if start:
            self.start()
        return self

    def start(self) -> None:
        """Start the servers that aren't running, and wait until they answer. If one fails, stop those just started."""
        launched = [(node, node.launch()) for node in self.nodes if not node.pids()]
        try:
            for node, server in launched:
                node.wait(server)
        except BaseException:
            for node, _ in launched:
                node.stop()
            raise

    def save(self) -> None:
        """Write the inventory, with any changes made to the nodes' `vars`."""
        draft = self.inventory.with_suffix(".draft")
        draft.write_text(json.dumps({"inference": {"hosts": {node.name: node.vars for node in self.nodes}}}, indent=2))
        draft.replace(self.inventory)

    def down(self) -> None:
        """Stop whatever runs for the nodes, and remove what the lab made. Other files in its folder stay."""
        for node in self.nodes:
            node.stop()
            with suppress(FileNotFoundError):
                shutil.rmtree(node.folder)
        self.nodes = []
        self.inventory.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()

    @contextmanager
    def _new_node(self, name: str) -> Iterator[Node]:
        """Yield an empty node for the caller to fill in.

        Add it to the lab if that succeeds, and else remove its folder.
        """
        node = Node(name, self.folder / name, {})
        node.folder.mkdir(parents=True)
        try:
            yield node
        except BaseException:
            shutil.rmtree(node.folder)
            raise
        self.nodes.append(node)
        self.save()


def _weights(model: str | None, site: SiteCommand | None, device: str) -> Path:
    """Return the model's folder: the one asked for, the site's if it is on this machine, or else a tiny Llama."""
    if model:
        return models.fetch(model)
    if site and site.model and Path(site.model).is_dir():
        return Path(site.model).resolve()
    return models.tiny(SHAPES[device])


def _dtype(name: str, device: str) -> str:
    """Return the number type in which the node of this name serves."""
    return CPU_DTYPES.get(name, "float32") if device == "cpu" else "float16"


def _fit_for_site(node: Node, site: SiteCommand, python: str) -> None:
    """Prepare a node for a user's own command.

    It gets that command's environment variables, and its own interpreter, in which the user's scripts can install
    packages.
    """
    own_python = node.folder / PYTHON
    add_python(node.folder, python)
    add_script(node.folder, str(own_python))
    environment = node.vars["bi100_env"]
    environment["PATH"] = os.pathsep.join([str(own_python.parent), environment["PATH"]])
    # The lab's variables override the user's, whose PYTHONPATH or list of cards is meant for other machines.
    node.vars |= {"bi100_python": str(own_python), "bi100_env": site.variables | environment}


def _install(
    folder: Path, python: str, device: str, packages: str, tree: Path | None, decode_limit: int | None
) -> dict[str, Any]:
    """Write a node's files, and return its host variables, except for its server command."""
    home = folder / "home"
    home.mkdir()
    environment = install(folder, device, tree, decode_limit)
    environment |= {MARKER: str(folder), "HOME": str(home), "TMPDIR": str(home)}
    if packages:
        environment["PYTHONPATH"] += os.pathsep + packages
    if device == "cuda":  # Triton needs the driver's library and a C compiler
        inherited = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CUDA_", "TRITON_")
        environment |= {name: value for name, value in os.environ.items() if name.startswith(inherited)}
    add_script(folder, python)
    environment["PATH"] = os.pathsep.join([str(folder / BIN), environment.get("PATH", os.defpath)])
    variables: dict[str, Any] = {
        "ansible_connection": "local",
        "ansible_python_interpreter": python,
        "bi100_python": python,
        "bi100_env": environment,
        "bi100_state_dir": str(folder / "state"),
        "bi100_service_dir": str(home),
        "bi100_service_take_over": True,
        "bi100_decode_limit": int(environment["BI100_LAB_DECODE_LIMIT"]),
    }
    # On a CPU, timings mostly show Triton's interpreter and other programs' load. These ratios keep them from failing
    # the gate.
    if device == "cpu":
        variables |= {"bi100_first_token_ratio": 1000, "bi100_token_time_ratio": 1000}
    return variables
