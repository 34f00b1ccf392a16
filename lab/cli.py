"""A local fleet of real vLLM servers. It lives in .lab, or in the folder that BI100_LAB names."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from lab import engines, extras, models, trees
from lab.cache import ROOT
from lab.fleet import SHAPES, Lab
from lab.node import BIN, MARKER, Node
from plugins.module_utils._base import redact

MAX_NODES = 200
EXTRAS = "also install flashinfer-python or sglang"


def node_count(text: str) -> int:
    """Parse the value of --nodes."""
    if not (text.isdecimal() and 1 <= int(text) <= MAX_NODES):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to {MAX_NODES}")
    return int(text)


def release(text: str) -> tuple[str, str]:
    """Split `NAME==VERSION` into its two parts."""
    distribution, version = text.split("==")
    return distribution, version


def flag(node: Node, name: str) -> str:
    """Return the value of a flag in the node's server command, or an empty string."""
    command = node.vars["bi100_service_command"]
    return command[command.index(name) + 1] if name in command else ""


def options_for(lab: Lab, args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments for `Lab.up`, from the command line.

    If the lab exists, they are those that it was made with. Raise if the command line asks for different ones.
    """
    asked = {
        "tree": args.tree and str(trees.find(args.tree)),
        "model": args.model and str(models.fetch(args.model)),
        "device": args.device,
        "tp": args.tp,
        "command": args.command,
        "engine": args.engine,
    }
    options = {name: value for name, value in asked.items() if value}
    if not lab.nodes:
        return options
    existing = lab.nodes[0].vars.get("lab_made_with", {})
    different = [spelled(name, existing.get(name)) for name in options if options[name] != existing.get(name)]
    if args.nodes and args.nodes < len(lab.nodes):
        different.append(f"--nodes {len(lab.nodes)}")
    if different:
        raise RuntimeError(f"the lab in {lab.folder} has {' and '.join(different)}. Run `scripts/lab down` first.")
    return existing


def spelled(option: str, value: object) -> str:
    """Return an option of the existing lab as an error message names it."""
    if option == "command":
        return "another command"
    return f"--{option} {value}" if value else f"no --{option}"


def up(lab: Lab, args: argparse.Namespace) -> None:
    """Make the missing nodes, start their servers unless --no-start was given, and print a line for each node."""
    options = options_for(lab, args)
    count = args.nodes or len(lab.nodes) or 3
    print(f"==> Installing {options.get('engine', 'vLLM')} on the nodes", flush=True)
    if "engine" in options:
        other_options = options.keys() - {"engine", "model"}
        if args.add or other_options:
            raise RuntimeError("--engine goes only with --nodes, --model and --no-start. Edit flags in the inventory.")
        engines.add_nodes(lab, count, **options)
    else:
        packages = os.environ.get("PYTHONPATH", "") if os.environ.get("BI100_LAB_PYTHON") else ""
        lab.up(count, start=False, packages=packages, **options)
    for node in lab.nodes:
        for distribution, version in args.add:
            node.vars["bi100_env"] |= extras.add(node.site, distribution, version)
    lab.save()
    if options.get("command"):
        shown = redact.deep(lab.nodes[0].vars["bi100_service_command"])
        print(f"==> {lab.nodes[0].name} runs: {shlex.join(shown)}", flush=True)
    if args.start:
        start(lab, with_sites_command=bool(options.get("command")))
    for node in lab.nodes:
        print(summary_line(node))


def summary_line(node: Node) -> str:
    """Return a node's name, address, number type and prefill policy, and say if its server isn't running."""
    dtype = flag(node, "--dtype") or "auto"
    policy = node.vars.get("bi100_prefill_policy", "default")
    state = "" if node.pids() else "  not started"
    return f"{node.name}  http://127.0.0.1:{node.port}  {dtype:8}  policy {policy}{state}"


def start(lab: Lab, with_sites_command: bool) -> None:
    """Start the stopped servers. If one fails, raise its error with the secrets masked."""
    print(f"==> Starting the servers that aren't running; their logs are in {lab.folder}", flush=True)
    try:
        lab.start()
    except RuntimeError as error:
        server = lab.nodes[0].vars
        message = redact.text(str(error), redact.secrets_in(server["bi100_env"], server["bi100_service_command"]))
        if with_sites_command:
            message += "\nThe nodes are ready. If your model or flags need your patches, site.yml starts the servers."
        raise RuntimeError(message) from error


def down(lab: Lab, _: argparse.Namespace) -> None:
    """Stop the servers, and remove the lab."""
    message = f"Stopped and removed the lab in {lab.folder}" if lab.nodes else f"There is no lab in {lab.folder}"
    lab.down()
    print(message)


def execute(lab: Lab, args: argparse.Namespace) -> None:
    """Replace this process with the command, in the environment of the node's engine."""
    node = lab[args.node]
    environment = node.environment
    del environment[MARKER]  # with the marker, the command would count as the node's server, and be killed with it
    environment["PATH"] = os.pathsep.join(
        [str(node.folder / BIN), str(Path(node.vars["bi100_python"]).parent), os.environ["PATH"]]
    )
    try:
        os.execvpe(args.command[0], args.command, environment)
    except OSError as error:
        raise RuntimeError(f"cannot run {args.command[0]}: {error.strerror}") from error


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/lab", description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("up", help="make the nodes, and start their unpatched servers")
    command.add_argument("--nodes", type=node_count, metavar="N", help="default: 3")
    command.add_argument("--tree", metavar="DIR", help="a node's vllm folder; default: an imitation of the vendor's")
    command.add_argument("--engine", choices=engines.ENGINES, help="a newer engine on the CPU; default: vLLM 0.6.3")
    command.add_argument("--model", metavar="NAME", help="a Hugging Face name or a folder; default: a tiny Llama")
    command.add_argument("--device", choices=SHAPES, help="default: cpu")
    command.add_argument("--tp", type=int, choices=(1, 2, 4), help="ranks a server; default: the command's, or 1")
    command.add_argument("--add", type=release, action="append", default=[], metavar="NAME==VERSION", help=EXTRAS)
    command.add_argument("--no-start", dest="start", action="store_false", help="leave it to site.yml to start them")
    command.add_argument(
        "command", nargs="*", metavar="-- COMMAND", help="your own server's command; default: the lab's"
    )
    command.set_defaults(run=up)
    commands.add_parser("down", help="stop the servers, and remove the lab").set_defaults(run=down)
    command = commands.add_parser("exec", help="run a command in a node's engine environment: exec NODE -- COMMAND")
    command.add_argument("node")
    command.add_argument("command", nargs="+")
    command.set_defaults(run=execute)
    args = parser.parse_args()
    try:
        args.run(Lab(os.environ.get("BI100_LAB") or ROOT / ".lab"), args)
    except (RuntimeError, LookupError, OSError, ValueError) as error:
        sys.exit(f"lab: {error}")
