"""A host's `bi100_` variables, checked against the roles' argument specs."""

from __future__ import annotations

import difflib
import json
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ...module_utils._base import redact
from ...module_utils._base.errors import Refusal
from . import templates, vaulted
from .specs import OPTIONS, PREFIX
from .yaml_file import unknown

_SPEC = {
    name: {key: value for key, value in option.items() if key != "description"} for name, option in OPTIONS.items()
}
_ENVS = ("bi100_env", "bi100_service_env")
# Settings that limit or safeguard a run. An empty text, as from an unset shell variable, would silently switch the
# safeguard off, so it is refused.
HOLDS_BACK = frozenset(
    PREFIX + name
    for names in (
        ("plan", "confirm", "strict", "waves", "min_serving", "rollback_to", "maintenance"),
        ("soak", "soak_tasks", "soak_min_requests", "canary_weights"),
        ("gate_prompts", "gate_tasks", "same_answers", "expect_path", "api_key", "tls_ca", "tls_name"),
        ("haproxy_socket", "nginx_upstream_file", "drain_tasks", "return_tasks", "drain_policy"),
        ("workload", "compare_require"),
        ("kubernetes_manifest", "kubernetes_patch_file"),
        ("kubernetes_kubeconfig", "kubernetes_context", "kubernetes_namespace"),
    )
    for name in names
)

_SECRET = ("bi100_api_key", "bi100_notify_url")
_COMMANDS = [name for name in OPTIONS if name.endswith(("_command", "_options", "_engine"))]
_FREE_TEXT = (*_ENVS, "bi100_env_overrides", *_COMMANDS)  # environments and commands, which may contain secrets


def secrets_of(name: str, value: Any) -> list[str]:
    """Return the secrets, however short, in a setting's validated value. They are recognised by name or by shape."""
    if name in _SECRET and value:
        return [str(value)]
    if name not in _FREE_TEXT or not value:
        return []
    if isinstance(value, dict):
        return [secret for variable, text in value.items() for secret in redact.secrets_in_value(variable, str(text))]
    words = [str(word) for word in value] if isinstance(value, list) else _split(str(value))
    return [secret for in_word in redact.secrets_by_word(words) for secret in in_word]


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # bad quoting, which the node reports later
        return command.split()


def plain(value: Any) -> Any:
    """Return a value without Ansible's tags, so that nothing takes it for a template again."""
    return json.loads(json.dumps(value, default=str))


def _refuse_if_empty(name: str, value: str) -> None:
    """Refuse an empty text for a setting that it would switch off or clear."""
    if name in HOLDS_BACK and not value.strip(" ,\t\r\n"):
        raise Refusal(
            f"{name} is empty, as from a variable that is not set, and would hold nothing back. Give it a "
            "value, leave it out, or set it to null."
        )
    if name in ("bi100_patches", "bi100_patch_dirs") and not value.strip(" ,"):
        raise Refusal(
            f"{name} is empty, as from a variable that is not set. Name what you want, write [] for none, "
            "or remove patches with bi100_patch_state=absent."
        )


def _as_list(text: str) -> list[str]:
    """Return the items of a list that came as text, as from `-e name=a,b` or `-e name=[a,b]`."""
    items = text.strip("[]").split(",")
    return [item.strip(" '\"") for item in items if item.strip()]


def _strip_key(values: dict[str, Any], name: str) -> None:
    """Take the blanks off an API key. One from a file ends in a newline, which no HTTP header can carry."""
    if isinstance(values.get(name), str):
        values[name] = values[name].strip()


def _validate(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return every setting in its declared type, with the default for those that aren't given. Refuses a wrong one."""
    arguments = {}
    for name, value in given.items():
        if isinstance(value, str):
            _refuse_if_empty(name, value)
            if OPTIONS[name]["type"] == "list":
                value = _as_list(value)
        if value is not None:
            arguments[name] = value
    result = ArgumentSpecValidator(_SPEC).validate(arguments)
    if result.error_messages:
        raise Refusal(redact.text("; ".join(result.error_messages)) + ".")

    values: dict[str, Any] = result.validated_parameters
    _strip_key(values, "bi100_api_key")
    for env in _ENVS:
        _strip_key(values[env], "VLLM_API_KEY")
    for name, value in values.items():
        is_number = OPTIONS[name]["type"] in ("int", "float") and value is not None
        if is_number and not 0 <= value < 1e9:
            raise Refusal(f"{name} must be a number from 0 up, not {value}.")
    return values


class HostSettings(Mapping[str, Any]):
    """A host's validated settings. Any other variable of the host can be looked up too, for patches' templates.

    `variables` maps all of the host's variables to their unresolved values, or to None where only the name is known.
    `resolve` returns a variable's final value, and `overrides` take precedence over the host's settings.
    """

    def __init__(
        self, resolve: Callable[[str], Any], variables: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> None:
        self._value_of = resolve
        self._variables = variables
        given = {name: self._resolve(name) for name in OPTIONS if name in variables}
        for name, value in overrides.items():
            name = PREFIX + name.removeprefix(PREFIX)
            if name not in OPTIONS:
                raise Refusal(f"settings: {unknown('setting', name, OPTIONS)}")
            given[name] = plain(value)
        self._values = _validate(given)

    def _resolve(self, name: str) -> Any:
        try:
            return plain(self._value_of(name))
        except AnsibleError as error:
            raise Refusal(f"{name}: {error}") from None

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self._values[name] if name in self._values else self._resolve(name)

    def __contains__(self, name: object) -> bool:
        return name in self._values or name in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def unknown_names(self) -> list[str]:
        """Return a warning for each variable that starts with `bi100_` but isn't a setting."""
        sentences = []
        for name in sorted(name for name in self._variables if name.lower().startswith(PREFIX)):
            if name not in OPTIONS:
                nearest = difflib.get_close_matches(name.lower(), OPTIONS, n=1, cutoff=0)[0]
                sentences.append(f"{name} is not a setting. The nearest one is {nearest}.")
        return sentences

    def secrets(self) -> list[str]:
        """Return the texts to mask: the API key, and the parts of settings that look secret or came from a vault."""
        candidates = []
        for name, value in self._values.items():
            candidates += secrets_of(name, value)
            if name in _FREE_TEXT and name in self._variables:
                candidates += vaulted.parts(self._variables[name], value, self._variables, self._resolve)
        secrets = redact.maskable(candidates)
        api_key = self._values["bi100_api_key"]  # which is masked however short it is
        return [api_key, *secrets] if api_key else secrets

    def is_secret(self, name: str) -> bool:
        """Return whether a variable of the host is named like a secret, or takes its value from one."""
        return vaulted.is_secret_variable(name, self._variables)

    def secrets_rendered_by(self, template: Path) -> list[str]:
        """Return the secret texts that a patch's template puts into its file."""
        written = template.read_text(encoding="utf-8-sig")
        if not vaulted.reads_a_secret(written, self._variables):
            return []
        rendered = templates.render(template, self).decode()
        return redact.maskable(vaulted.parts(written, rendered, self._variables, self._resolve))

    def for_node(self) -> dict[str, Any]:
        """Return the settings as a module gets them, without their prefix."""
        return {name.removeprefix(PREFIX): value for name, value in self._values.items()}
