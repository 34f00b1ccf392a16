"""Write the inventory as commented YAML, and its summary for the terminal."""

from __future__ import annotations

import math
import re
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ...module_utils._base.store import fingerprint
from ...module_utils._base.text import first_few
from .fleet import Inventory, InventoryHost, Template

_CHECKSUM_PREFIX = "# discover.yml replaces this file only while it matches this checksum: "
_SECRETS_WARNING = "A secret that looks like any other value is copied, so read the inventory before you share it."
_MEANINGS = {
    "bi100_env": "as the servers have it, without what a login sets",
    "bi100_service_env": "on top of bi100_env, where null takes one away",
    "bi100_service_take_over": "lets the first rollout stop a server that was started by hand",
}


def _scalar(value: Any) -> str:
    """Return a value as YAML. Text that looks like a template is marked `!unsafe`, unless it is a `Template`."""
    if not isinstance(value, (str, Template)):
        return str(yaml.safe_dump(value)).partition("\n")[0]
    text = value.text if isinstance(value, Template) else value
    if re.fullmatch(r"(--?)?[\w/][\w./=@+-]*", text, re.A) and _stays_text(text):
        return text
    quoted = yaml.safe_dump(text, default_style='"', width=math.inf, allow_unicode=True).strip()
    if isinstance(value, str) and re.search(r"{[{%#]|^#jinja2", text):
        return f"!unsafe {quoted}"
    return str(quoted)


def _stays_text(text: str) -> bool:
    """Return whether YAML reads a word without quotes as text, and not as a number or a boolean."""
    return bool(yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False)).endswith(":str"))


def _flow(value: Any) -> str:
    """Return a value as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_scalar(name)}: {_flow(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_flow(item) for item in value) + "]"
    return _scalar(value)


def _wrapped_lines(words: Sequence[Any], indent: str) -> Iterator[str]:
    """Yield the items of a long list as lines. A flag stays on one line with its values."""
    parts: list[str] = []
    for word in map(_flow, words):
        if word.startswith("--") or not parts:
            parts.append(f"{word},")
        else:
            parts[-1] += f" {word},"
    line = indent
    for part in parts:
        if line != indent and len(line) + len(part) > 110:
            yield line.rstrip()
            line = indent
        line += f"{part} "
    yield line.rstrip(", ")


def _variables(variables: Mapping[str, Any], indent: str, explain: bool = False) -> Iterator[str]:
    """Yield variables as lines of YAML. With `explain`, those in `_MEANINGS` get a comment."""
    for name, value in variables.items():
        start = f"{indent}{_scalar(name)}:"
        why = f" # {_MEANINGS[name]}" if explain and name in _MEANINGS else ""
        if isinstance(value, dict) and value:
            yield start + why
            yield from _variables(value, f"{indent}  ")
        elif isinstance(value, list) and len(start + _flow(value)) > 110:
            yield from (f"{start} [", *_wrapped_lines(value, f"{indent}  "), f"{indent}]")
        else:
            yield f"{start} {_flow(value)}{why}"


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _comment(text: str, indent: str = "") -> list[str]:
    return [f"{indent}# {line}" for line in textwrap.wrap(_printable(text), 108, break_long_words=False)]


def _playbook(fleet: Inventory, path: Path, *words: str) -> str:
    """Return the command that runs a playbook on this inventory."""
    vault = ["--ask-vault-pass"] if fleet.secrets else []
    return _printable(shlex.join(["ansible-playbook", "-i", str(path), *vault, *words]))


def _capture_commands(fleet: Inventory, host: InventoryHost, path: Path) -> Iterator[tuple[str, str]]:
    """Yield a sentence for each package that was edited by hand, and the command that makes a patch of the edits."""
    has_folder = {**fleet.shared, **host.variables}.get("bi100_patch_dirs")
    folder = [] if has_folder else ["-e", "bi100_patch_dirs=patches"]
    then = "" if has_folder else ", and then add the folder `patches` to bi100_patch_dirs"
    for package, paths in host.edits.items():
        which = [] if package == "vllm" else ["-e", f"bi100_capture_package={package}"]
        command = _playbook(fleet, path, "bi100.fleet.capture", "--limit", host.name, *folder, *which)
        yield f"Edited by hand: {first_few(paths, 3)}. Make a patch of that with this command{then}:", command


def _hosts(fleet: Inventory, hosts: Sequence[InventoryHost], path: Path) -> Iterator[str]:
    """Yield the `hosts` of a group as lines of YAML, each with its notes as comments."""
    yield "  hosts:"
    for host in hosts:
        yield f"    {_scalar(host.name)}:"
        for note in (*host.notes, *host.machine_notes):
            yield from _comment(note, " " * 6)
        for sentence, command in _capture_commands(fleet, host, path):
            yield from (*_comment(sentence, " " * 6), f"      #   {command}")
        yield from _variables(host.variables, " " * 6)


def _vault(fleet: Inventory, path: Path) -> list[str]:
    """Return the lines that say which secrets to put in a vault."""
    vault = path.parent / "group_vars/all/vault.yml"
    if not fleet.secrets:
        return []
    lines = [
        "These values look like secrets, and were not copied. Put them in a vault:",
        f"  mkdir -p {shlex.quote(str(vault.parent))} && ansible-vault create {shlex.quote(str(vault))}",
    ]
    for secret in fleet.secrets:
        lines.append(f"    {secret.variable}: the value of {secret.origin} on {first_few(secret.hosts, 3)}")
    return [_printable(line) for line in lines]


def _lines(fleet: Inventory, path: Path) -> Iterator[str]:
    """Yield the lines of the inventory file."""
    yield "# The servers that discover.yml found running. See what a rollout would do to them:"
    yield f"#   {_playbook(fleet, path, 'bi100.fleet.plan')}"
    yield from (f"# {line}" for line in (*_vault(fleet, path), _SECRETS_WARNING))
    if fleet.everywhere:
        yield from ("all:", "  vars:", *_variables(fleet.everywhere, " " * 4), "")
    yield "inference:"
    if fleet.shared:
        yield from ("  vars: # what most servers share", *_variables(fleet.shared, " " * 4, explain=True))
    yield from _hosts(fleet, fleet.servers, path)
    if fleet.others:
        yield from ("", "others: # no rollout touches these", *_hosts(fleet, fleet.others, path))


def inventory(fleet: Inventory, path: Path) -> str:
    """Return the inventory's text, which ends with its own checksum."""
    body = "".join(f"{line}\n" for line in ("---", *_lines(fleet, path)))
    return f"{body}\n{_CHECKSUM_PREFIX}{fingerprint(body)}\n"


def is_untouched(text: str) -> bool:
    """Return whether an inventory still matches its checksum."""
    body, _, checksum = text.rpartition(f"\n{_CHECKSUM_PREFIX}")
    return checksum.strip() == fingerprint(body)


def summary(fleet: Inventory, path: Path) -> str:
    """Return the terminal's summary of the inventory, which ends with the command to run next."""
    inventory_path = path.with_name("hosts.yml")
    lines = [f"Servers: {len(fleet.servers)} ({first_few([host.name for host in fleet.servers], 3)})"]
    lines += [f"{host.name}: {note}" for host in fleet.servers for note in host.notes]
    for host in fleet.servers:
        for sentence, command in _capture_commands(fleet, host, inventory_path):
            lines += [f"{host.name}: {sentence}", f"  {command}"]
    lines += [
        *fleet.remarks,
        *_vault(fleet, path),
        _SECRETS_WARNING,
        f"Inventory: {path}",
        f"Next:      {_playbook(fleet, inventory_path, 'bi100.fleet.plan')}",
    ]
    return "\n".join(map(_printable, lines))
