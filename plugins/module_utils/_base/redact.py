"""Recognise secrets by their names and their shapes, and mask them in everything that we show."""

from __future__ import annotations

import re
from typing import Any, Collection, Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

MASK = "********"
_WORDS = "KEY|APIKEY|TOKEN|SECRET|PASS|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?"
_LAST_WORDS = "PWD|AUTH|AUTHORIZATION|HEADERS?|COOKIES?|DSN|PAT|JWT|SIGNATURE|KEYS|SECRETS|AK|SK"
_SECRET_NAME = re.compile(rf"(^|_)({_WORDS})(_|$)|_({_LAST_WORDS})$|(TOKEN|SECRET|APIKEY)$|PASSWORD|WEBHOOK", re.I)
_SECRET_FLAG = re.compile(rf"--(?:[\w-]{{0,40}}[-_])?(?:{_WORDS})", re.I)
_SWITCH = re.compile(r"\d{0,2}|true|false|yes|no|on|off|none|null", re.I)  # as in HF_HUB_DISABLE_IMPLICIT_TOKEN=1

# In free text, a name marks a secret only if it ends in one of these words. Few lower-case names count, because diffs
# of source code are full of `key=` and `eos_token=`.
_NAME = (
    rf"(?:[A-Z0-9_]{{0,60}}(?:_(?:{_WORDS}|PWD)|PASSWORD)"
    r"|(?i:(?:api|hf|auth|access|secret)[_-](?:key|token)|(?:\w{0,40}_)?(?:password|passwd|secret)))"
)
_VALUE = r"""('[^'\n]*'|"[^"\n]*"|[^\s,)]+)"""
# The end of a secret's name in a URL, a header or JSON.
_PART = rf"(?:{_WORDS}|pwd|auth|authorization|cookie|sig|signature)"
# Each pattern has two groups: what stands before a secret, and the secret.
_IN_TEXT = (
    re.compile(rf"""({_SECRET_FLAG.pattern}(?:=| +|['"], ?))(?!-){_VALUE}""", re.I),
    re.compile(rf"""([?&][\w.-]{{0,40}}{_PART}=)([^\s&#'"]+)""", re.I),
    re.compile(rf"""((?<![?&])\b{_NAME}(?:=|['"]: ?)){_VALUE}"""),
    re.compile(r"(\bBearer |(?i:\bAuthorization[:=] ?Basic) )([\w.~+/=-]+)"),
    re.compile(r"(://[^\s/:]{0,200}:)([^\s/]{1,2000})(?=@)"),  # a password in an address
    re.compile(r"((?<!ssh)://)([^\s/:@]{1,2000}(?=:?@)|[^\s/:@]{16,2000}(?=:[^\s/]{1,2000}@))"),  # a token as its user
)
# The value of a variable or an argument holds no source code, so looser patterns are safe there.
_IN_A_VALUE = (
    *_IN_TEXT,
    re.compile(rf"""({_PART}['"]?(?: ?=|: ?)(?:(?:Bearer|Basic|Token)(?: |%20))?)("[^"]*"|[^\s,;&}}]+)""", re.I),
    re.compile(r"^([\w.-]+:)([^\s/]+)(?=@(?!sha256:))"),  # a proxy's address without its scheme
    re.compile(r"(^|[\s=:,'\"])((?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-)[\w-]{20,}|AKIA\w{16})"),
    re.compile(r"(PRIVATE KEY-----)([^-]+)"),
)
# A long run of letters mixed with digits, or a UUID. GPU ids and image digests are excepted.
_RANDOM = re.compile(
    r"(?<![^\W_])(?<!GPU-)(?<!MIG-)(?<!sha256:)"
    r"(?:(?=[a-z]*\d+[a-z]+\d)[a-z\d]{16,}|[a-f\d]{8}(?:-[a-f\d]{4}){3}-[a-f\d]{12})",
    re.I | re.A,
)
_NAMES_A_HASH = re.compile(r"(revision|commit|sha\d*|hash|checksum|digest|version|_id)$", re.I)
_TEXT_FIELDS = ("msg", "reason", "reasons", "notes", "remarks", "prepared", "message", "module_stderr")


def is_secret(name: str) -> bool:
    """Return whether a variable or a flag of that name holds a secret."""
    if name.startswith("-"):
        return bool(_SECRET_FLAG.fullmatch(name))
    return bool(_SECRET_NAME.search(name))


def _follow_secret_flags(words: Sequence[Any]) -> Iterator[bool]:
    """Yield, for each word, whether it is the value of a secret flag. Newer vLLM takes several after --api-key."""
    secret_flag = ""
    for word in map(str, words):
        is_its_value = bool(secret_flag) and not word.startswith("-")
        yield is_its_value
        takes_several = secret_flag.replace("_", "-") == "--api-key"
        if is_its_value and takes_several:
            continue
        secret_flag = word if _SECRET_FLAG.fullmatch(word) else ""


def _without_switches(texts: Iterable[str]) -> list[str]:
    """Return the texts, except on/off values like `1` or `true`, which are never secrets."""
    return [candidate for candidate in texts if not _SWITCH.fullmatch(candidate)]


def _secrets_by_shape(value: str) -> list[str]:
    """Return the parts of a value that their form or surroundings show to be secrets."""
    matches = (match for pattern in _IN_A_VALUE for match in pattern.finditer(value))
    return _without_switches(match[2].strip("'\"\n") for match in matches)


def _random_looking(value: str) -> list[str]:
    """Return each word of a value that has a run of random characters, and those runs. Paths don't count."""
    secrets = []
    for word in value.split():
        is_path = re.match(r"([\w-]+=)?[.~]*/", word)
        if not is_path and (runs := _RANDOM.findall(word)):
            secrets += [word, *runs]
    return secrets


def secrets_in_value(name: str, value: str) -> list[str]:
    """Return the secrets, however short, in the value of the variable or flag `name`."""
    secrets = []
    counts_tokens = "_TOKEN_" in name and re.fullmatch(r"[\d.]{1,8}", value)
    if is_secret(name) and not counts_tokens:
        secrets.append(value.strip())
    secrets += _secrets_by_shape(value)
    if not _NAMES_A_HASH.search(name):
        secrets += _random_looking(value)
    return _without_switches(secrets)


def secrets_by_word(command: Sequence[str]) -> Iterator[list[str]]:
    """Yield, for each word of a command, the list of the secrets in it, however short."""
    for previous, word, follows_secret_flag in zip(["", *command], command, _follow_secret_flags(command)):
        if follows_secret_flag:
            yield [word]
        elif re.match(r"[\w-]+=", word):
            name, value = word.split("=", 1)
            yield [*secrets_in_value(name, value), *_secrets_by_shape(word)]
        elif is_flag(previous) and not is_flag(word):
            yield secrets_in_value(previous, word)
        else:
            yield secrets_in_value("", word)


def is_flag(word: str) -> bool:
    return bool(re.fullmatch(r"--[\w.-]+", word))


def maskable(secrets: Iterable[str]) -> list[str]:
    """Return the texts to search for when masking: each secret, and its URL-decoded form.

    Texts of up to three characters and on/off values are dropped, since they would match everywhere.
    """
    forms = dict.fromkeys(form for secret in secrets for form in (secret, unquote(secret)))
    return _without_switches(form for form in forms if len(form) > 3)


def secrets_in(env: Mapping[str, Any], command: Sequence[str] = ()) -> list[str]:
    """Return the values to mask wherever they turn up, as when a server prints one without its name."""
    of_variables = [secret for name, value in env.items() for secret in secrets_in_value(name, str(value))]
    of_command = [secret for in_word in secrets_by_word(command) for secret in in_word]
    return maskable(of_variables + of_command)


def without_colours(log: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", log)


def text(message: str, secrets: Iterable[str] = ()) -> str:
    """Return free text with these secrets masked, and also anything else that looks like a secret."""
    message = without_colours(message)  # colour codes could keep a pattern from matching a secret's name
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        as_python_prints_it = repr(secret)[1:-1]
        message = message.replace(secret, MASK).replace(as_python_prints_it, MASK)
    for pattern in _IN_TEXT:
        message = pattern.sub(rf"\1{MASK}", message)
    return message


def deep(value: Any, secrets: Iterable[str] = ()) -> Any:
    """Mask all text in any JSON, and the values of secret variables and flags however short they are."""
    secrets = list(secrets)
    if isinstance(value, dict):
        secret_keys = {name for name in value if name.isupper() and is_secret(name)}
        if is_secret(str(value.get("name", ""))):  # as Kubernetes lists variables
            secret_keys.add("value")
        return {name: MASK if name in secret_keys else deep(item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [MASK if hidden else deep(item, secrets) for hidden, item in zip(_follow_secret_flags(value), value)]
    if isinstance(value, str):
        return text(value, secrets)
    return value


def result(value: Any, secrets: list[str], variables: Collection[str] = (), key: str = "") -> Any:
    """Return a module's result with secrets masked in its free-text fields and its lists of changed settings.

    Other fields, such as names and hashes, stay whole even if a short secret happens to occur in one. `variables` names
    the variables that hold a secret now, whose old values are masked too. `key` is the key under which `value` stands,
    and is set by the recursion.
    """
    if isinstance(value, dict) and value.keys() == {"name", "old", "new"}:
        return _masked_change(value, secrets, variables)
    if isinstance(value, dict):
        return {name: result(item, secrets, variables, name) for name, item in value.items()}
    if isinstance(value, list):
        return [result(item, secrets, variables, key) for item in value]
    if isinstance(value, str) and key in _TEXT_FIELDS:
        return text(value, secrets)
    return value


def _masked_change(change: Mapping[str, Any], secrets: list[str], variables: Collection[str]) -> dict[str, Any]:
    """Mask both the old and the new value of a setting if either is secret, since the other is probably secret too."""
    sides = [side for side in ("old", "new") if isinstance(change[side], str)]
    shows_a_secret = any(secret in change[side] for secret in secrets for side in sides)
    masked = dict(change)
    if change["name"] in variables or shows_a_secret:
        masked.update(dict.fromkeys(sides, MASK))
    return masked
