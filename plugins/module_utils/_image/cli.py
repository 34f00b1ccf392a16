"""The commands of `bi100`. Each imports only what it needs, since `ready` runs every few seconds."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from typing import Sequence

from .._base import redact
from .._base.errors import Failure
from . import configuration, instance, readiness
from .standing import PASSED


def _seconds(text: str) -> float:
    """Return an argument as a number of seconds, or raise the error that argparse shows."""
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < 1e9:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("bi100", description="Prove the inference server of this container.")
    add = parser.add_subparsers(dest="name", required=True, metavar="COMMAND").add_parser
    serve = add("serve", help="check the cards, probe, and become the server", usage="bi100 serve [options] -- COMMAND")
    serve.add_argument("--entrypoint", action="store_true", help="COMMAND is the arguments of the base's entrypoint")
    add("ready", help="exit 0 once the server has passed the gate, and else say why not")
    idle = add("idle", help="end connections, and wait for requests", usage="bi100 idle [--settle SECONDS] [-- HOOK]")
    idle.add_argument("--settle", type=_seconds, default=0, metavar="SECONDS", help="first let routing catch up")
    add("status", help="print the generation, the patches, each rank's path and the checks, as JSON")
    add("answers", help="print the server's answers to the gate's fixed prompts, as JSON")
    add("expect", help="read another server's answers from standard input, and have the gate compare with them")
    return parser


def _run_command(options: argparse.Namespace, command: Sequence[str]) -> int:
    """Carry out one command, and return its exit status. `command` is the words after `--`."""
    if options.name == "ready":
        verdict = readiness.ready(instance.store())
        print(f"{verdict.state}: {verdict.reason}")
        return 0 if verdict.state == PASSED else 1
    if options.name == "expect":
        from . import expectation

        expectation.hand_over(instance.store(), sys.stdin.buffer)
        print(json.dumps(vars(readiness.ready(instance.store(), wait=False))))
        return 0
    if options.name == "serve":
        from . import serve

        serve.become(serve.entrypoint_command(command) if options.entrypoint else command)
    from . import questions

    if options.name == "idle":
        return questions.idle(options.settle, command)
    document = questions.status() if options.name == "status" else questions.answers()
    print(json.dumps(document, indent=1))
    return 0


def main() -> None:
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    command = words[split + 1 :]
    parser = _parser()
    options, unknown = parser.parse_known_args(words[:split])
    takes_command = options.name in ("serve", "idle")
    if unknown or (command and not takes_command):
        advice = " Put -- before a command." if takes_command else ""
        unexpected = unknown or command
        parser.error(f"`{options.name}` doesn't take {redact.text(unexpected[0])}.{advice}")
    try:
        sys.exit(_run_command(options, command))
    except (Failure, OSError) as error:
        sys.exit(f"bi100 {options.name}: {configuration.message_for_user(error, command)}")
