"""The manual's generated lists. Their names come from the code, and their words from reference_entries.yml."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, get_args

import yaml

from plugins.module_utils._base.vocabulary import ErrorCode, OutcomeWord
from plugins.module_utils._gate import judging, soak
from plugins.plugin_utils._comparing import replay
from plugins.plugin_utils._inputs.specs import OPTIONS, ROLES, ROOT
from plugins.plugin_utils._reporting import audit

ENTRIES_FILE = "scripts/reference_entries.yml"
_OCCASIONS = {judging.When.UPGRADE: "gate", judging.When.SERVING: "smoke test", judging.When.ROLLBACK: "rollback"}
_CHECKS_OUTSIDE_THE_TABLE = {replay.NAME: "gate", "upgrade": "gate", "gate_tasks": "gate", "soak_tasks": "soak"}

Entries = dict[str, Any]


class Incomplete(Exception):
    """The manual and the code don't have the same names."""


def read_entries() -> Entries:
    return dict(yaml.safe_load((ROOT / ENTRIES_FILE).read_text()))


def lists(entries: Entries) -> dict[str, str]:
    """Return the Markdown of each list, by the name under which a page asks for it."""
    playbooks = [path.stem for path in ROOT.glob("playbooks/*.yml")]
    occasions = _occasions_by_check()
    _check_names(entries, "playbooks", playbooks)
    _check_names(entries, "outcomes", get_args(OutcomeWord))
    _check_names(entries, "codes", [code.value for code in ErrorCode])
    _check_names(entries, "findings", audit.KINDS)
    _check_names(entries, "checks", occasions)
    return {
        "playbooks": _playbooks(entries["playbooks"]),
        "outcomes": _remedies("Outcome", entries["outcomes"]),
        "codes": _remedies("Code", entries["codes"]),
        "findings": _remedies("Finding", entries["findings"]),
        "checks": _checks(entries["checks"], occasions),
        "first_settings": _first_settings(entries["first_settings"]),
        "settings": "\n\n".join(_role(name, role) for name, role in ROLES.items()),
    }


def prose(description: str | list[str]) -> str:
    """Return a description from an argument spec as one line of Markdown."""
    text = description if isinstance(description, str) else " ".join(description)
    return re.sub(r"\b[COVE]\(([^)]*)\)", r"`\1`", " ".join(text.split()))


def _check_names(entries: Entries, section: str, names_in_code: Collection[str]) -> None:
    """Raise unless the section has an entry for each name in the code, and no other."""
    if missing := sorted(set(names_in_code) - set(entries[section])):
        raise Incomplete(f"Add to `{section}` in {ENTRIES_FILE}: {', '.join(missing)}")
    if unknown := sorted(set(entries[section]) - set(names_in_code)):
        raise Incomplete(f"The code no longer has these `{section}` of {ENTRIES_FILE}: {', '.join(unknown)}")


def _occasions_by_check() -> dict[str, str]:
    """Return when each check is made."""
    occasions = dict(_CHECKS_OUTSIDE_THE_TABLE)
    for entry in judging.CHECKS:
        words = [word for when, word in _OCCASIONS.items() if when & entry.when]
        occasions[entry.check.__name__] = ", ".join(words)
    settings = soak.SoakSettings(soak_min_requests=0, first_token_ratio=1, token_time_ratio=1)
    idle_soak = soak.judge({"canary": soak.Traffic()}, soak.Traffic(), settings, ended=True)
    for finding in idle_soak["canary"]:
        occasions[finding.name] = "soak"
    return occasions


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [_row(headings), "|---" * len(headings) + "|"]
    lines += [_row(cells) for cells in rows]
    return "\n".join(lines)


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "&#124;") for cell in cells) + " |"


def _playbooks(entries: Entries) -> str:
    rows = [(f"`bi100.fleet.{name}`", entry["does"], entry["changes"], entry["see"]) for name, entry in entries.items()]
    return _table(("Playbook", "What it does", "What it changes", "See"), rows)


def _remedies(heading: str, entries: Entries) -> str:
    """Return a table that says of each entry what it means, and what to do."""
    rows = [(f"`{name}`", entry["means"], entry["do"]) for name, entry in entries.items()]
    return _table((heading, "What it means", "What to do"), rows)


def _checks(entries: Entries, occasions: dict[str, str]) -> str:
    rows = [(f"`{name}`", passes_when, occasions[name]) for name, passes_when in entries.items()]
    return _table(("Check", "It passes when", "Made in"), rows)


def _first_settings(entries: Entries) -> str:
    """Return the table of the settings that most sites need."""
    if unknown := sorted(set(entries) - set(OPTIONS)):
        raise Incomplete(f"No role has these `first_settings` of {ENTRIES_FILE}: {', '.join(unknown)}")
    rows = [(f"`{name}`", _default(OPTIONS[name]), advice) for name, advice in entries.items()]
    return _table(("Setting", "Default", "Set it to"), rows)


def _role(name: str, role: dict[str, Any]) -> str:
    """Return a role's section, with a table of the settings that it owns."""
    summary = f"{role['short_description']}. {prose(role.get('description', ''))}".strip()
    paragraphs = [f"### `{name}`", summary]
    if role.get("options"):
        rows = [_setting(setting, option) for setting, option in role["options"].items()]
        paragraphs.append(_table(("Setting", "Type", "Default", "Meaning"), rows))
    return "\n\n".join(paragraphs)


def _setting(name: str, option: dict[str, Any]) -> tuple[str, ...]:
    """Return the cells of a setting's row."""
    choices = ", ".join(f"`{choice}`" for choice in option.get("choices", ()))
    return f"`{name}`", choices or option["type"], _default(option), prose(option["description"])


def _default(option: dict[str, Any]) -> str:
    """Return a setting's default as Markdown, or an empty string if it has none."""
    default = option.get("default")
    if default in (None, ""):
        return ""
    if isinstance(default, str):
        return f"`{default}`"
    if isinstance(default, dict) and default:
        return "<br>".join(f"`{key}={value}`" for key, value in default.items())
    return f"`{json.dumps(default)}`"
