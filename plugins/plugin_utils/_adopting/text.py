"""The inventory as commented YAML, and what the terminal says of it."""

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
from .fleet import Fleet, Host, Template

_SEAL = "# discover.yml replaces this file only while it matches this checksum: "
_UNKNOWN = "A secret that looks like any other value is copied, so read the inventory before you share it."
_MEANINGS = {
    "bi100_env": "as the servers have it, without what a login sets",
    "bi100_service_env": "on top of bi100_env, where null takes one away",
    "bi100_service_take_over": "lets the first rollout stop a server that was started by hand",
}


def _scalar(value: Any) -> str:
    if not isinstance(value, (str, Template)):
        return str(yaml.safe_dump(value)).partition("\n")[0]
    text = value.text if isinstance(value, Template) else value
    if re.fullmatch(r"(--?)?[\w/][\w./=@+-]*", text, re.A) and _stays_text(text):
        return text
    quoted = yaml.safe_dump(text, default_style='"', width=math.inf, allow_unicode=True).strip()
    return f"!unsafe {quoted}" if isinstance(value, str) and re.search(r"{[{%#]|^#jinja2", text) else str(quoted)


def _stays_text(text: str) -> bool:
    return bool(yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False)).endswith(":str"))


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_scalar(name)}: {_flow(each)}" for name, each in value.items()) + "}"
    return f"[{', '.join(map(_flow, value))}]" if isinstance(value, list) else _scalar(value)


def _wrapped(words: Sequence[Any], indent: str) -> Iterator[str]:
    """A flag stays on one line with its values."""
    parts: list[str] = []
    for word in map(_flow, words):
        parts.append(f"{word}," if word.startswith("--") or not parts else f"{parts.pop()} {word},")
    line = indent
    for part in parts:
        if line != indent and len(line) + len(part) > 110:
            yield line.rstrip()
            line = indent
        line += f"{part} "
    yield line.rstrip(", ")


def _variables(variables: Mapping[str, Any], indent: str, explain: bool = False) -> Iterator[str]:
    for name, value in variables.items():
        start, why = f"{indent}{_scalar(name)}:", f" # {_MEANINGS[name]}" if explain and name in _MEANINGS else ""
        if isinstance(value, dict) and value:
            yield start + why
            yield from _variables(value, f"{indent}  ")
        elif isinstance(value, list) and len(start + _flow(value)) > 110:
            yield from (f"{start} [", *_wrapped(value, f"{indent}  "), f"{indent}]")
        else:
            yield f"{start} {_flow(value)}{why}"


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _comment(text: str, indent: str = "") -> list[str]:
    return [f"{indent}# {line}" for line in textwrap.wrap(_printable(text), 108, break_long_words=False)]


def _playbook(found: Fleet, path: Path, *words: str) -> str:
    vault = ["--ask-vault-pass"] if found.secrets else []
    return _printable(shlex.join(["ansible-playbook", "-i", str(path), *vault, *words]))


def _capturing(found: Fleet, host: Host, path: Path) -> Iterator[tuple[str, str]]:
    """A sentence and a command for each package that was edited."""
    has_folder = {**found.shared, **host.variables}.get("bi100_patch_dirs")
    folder = [] if has_folder else ["-e", "bi100_patch_dirs=patches"]
    then = "" if has_folder else ", and then add the folder `patches` to bi100_patch_dirs"
    for package, paths in host.edits.items():
        which = [] if package == "vllm" else ["-e", f"bi100_capture_package={package}"]
        command = _playbook(found, path, "bi100.fleet.capture", "--limit", host.name, *folder, *which)
        yield f"Edited by hand: {first_few(paths, 3)}. Make a patch of that with this command{then}:", command


def _hosts(found: Fleet, hosts: Sequence[Host], path: Path) -> Iterator[str]:
    yield "  hosts:"
    for host in hosts:
        yield f"    {_scalar(host.name)}:"
        yield from (line for note in (*host.notes, *host.machine_notes) for line in _comment(note, " " * 6))
        for sentence, command in _capturing(found, host, path):
            yield from (*_comment(sentence, " " * 6), f"      #   {command}")
        yield from _variables(host.variables, " " * 6)


def _vault(found: Fleet, path: Path) -> list[str]:
    vault = path.parent / "group_vars/all/vault.yml"
    if not found.secrets:
        return []
    lines = [
        "These values look like secrets, and were not copied. Put them in a vault:",
        f"  mkdir -p {shlex.quote(str(vault.parent))} && ansible-vault create {shlex.quote(str(vault))}",
        *(f"    {each.variable}: the value of {each.origin} on {first_few(each.hosts, 3)}" for each in found.secrets),
    ]
    return [*map(_printable, lines)]


def _lines(found: Fleet, path: Path) -> Iterator[str]:
    yield "# The servers that discover.yml found running. See what a rollout would do to them:"
    yield f"#   {_playbook(found, path, 'bi100.fleet.plan')}"
    yield from (f"# {line}" for line in (*_vault(found, path), _UNKNOWN))
    if found.everywhere:
        yield from ("all:", "  vars:", *_variables(found.everywhere, " " * 4), "")
    yield "inference:"
    if found.shared:
        yield from ("  vars: # what most servers share", *_variables(found.shared, " " * 4, explain=True))
    yield from _hosts(found, found.servers, path)
    if found.others:
        yield from ("", "others: # no rollout touches these", *_hosts(found, found.others, path))


def inventory(found: Fleet, path: Path) -> str:
    body = "".join(f"{line}\n" for line in ("---", *_lines(found, path)))
    return f"{body}\n{_SEAL}{fingerprint(body)}\n"


def is_untouched(text: str) -> bool:
    body, _, checksum = text.rpartition(f"\n{_SEAL}")
    return checksum.strip() == fingerprint(body)


def summary(found: Fleet, path: Path) -> str:
    notes = [f"{host.name}: {note}" for host in found.servers for note in host.notes]
    edits = [
        line
        for host in found.servers
        for sentence, command in _capturing(found, host, path.with_name("hosts.yml"))
        for line in (f"{host.name}: {sentence}", f"  {command}")
    ]
    lines = [
        f"Servers: {len(found.servers)} ({first_few([host.name for host in found.servers], 3)})",
        *(*notes, *edits, *found.remarks, *_vault(found, path), _UNKNOWN),
        f"Inventory: {path}",
        f"Next:      {_playbook(found, path.with_name('hosts.yml'), 'bi100.fleet.plan')}",
    ]
    return "\n".join(map(_printable, lines))
