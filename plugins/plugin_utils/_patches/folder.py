"""Read a patch folder, and render it for one host as the plain data of `module_utils.patch.Patch`."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import Misfit, Refusal
from ...module_utils._patching import syntax, versions
from ...module_utils._patching.faults import FEATURES
from ...module_utils._patching.records import IF_INSIDE, SITE, is_inside
from .._inputs import templates, yaml_file
from .._inputs.yaml_file import Value, unknown
from . import diff, pointers
from .sources import Sources

FORMAT = "1"
MAX_BYTES = 1 << 30
MAX_INLINE_BYTES = 1 << 20  # the files of a larger patch are named by their hashes, and travel only when needed
MAX_FILES = 10_000

_KEYS = (
    *("format", "description", "family", "package", "distribution", "versions", "requires", "conflicts", "optional"),
    *("applies_if", "satisfied_if", "files", "diff", "diff_directory", "edits"),
    *("stamp", "check", "environment", "notes", "mends"),
)
_PLACES = ("calls", "assigns", "statement", "text")
_PLACED = ("before", "after", "replace", "wrap", "first_inside")
_UNPLACED = ("prepend", "append", "add_parameter", "allow_parameters")
_FLAGS = ("keep_existing", "delete", "verbatim")
_AS_PYTHON = {"wrap": "with {}: pass", "add_parameter": "def f({}): pass"}


class PatchFolder:
    def __init__(self, folder: Path, family: str = "") -> None:
        self.folder, self.name = folder, folder.name
        self._fields = fields = yaml_file.load(folder / "patch.yml").fields(_KEYS, ["package"])
        if "format" in fields and fields["format"].text() != FORMAT:
            raise fields["format"].error(f"this release reads format {FORMAT}. Upgrade the collection.")
        self.family = family or fields["family"].text()
        self._foreign = family == SITE
        self.package = _name(fields["package"], r"[A-Za-z_]\w*")
        self.distribution = _name(fields["distribution"], r"[\w.-]+") if "distribution" in fields else self.package
        self.requires = fields["requires"].texts() if "requires" in fields else []
        self.conditional = "applies_if" in fields
        self.optional = "optional" in fields and fields["optional"].flag()
        self.origin = str(folder / "patch.yml")
        self.faults = [self._fault(item) for item in fields.get("mends", ())]

    def render(self, variables: Mapping[str, Any], sources: Sources | None = None) -> dict[str, Any]:
        readers: dict[str, Callable[[Value], Any]] = {
            "versions": _versions,
            "conflicts": Value.texts,
            "applies_if": self._condition,
            "satisfied_if": self._condition,
            "files": lambda value: self._files(value, variables, sources or Sources()),
            "edits": lambda value: [self._edit(item) for item in value],
            "notes": lambda value: [self._note(item) for item in value],
            "stamp": self._path,
            "check": lambda value: _name(value, r"\w+(\.\w+)+"),
            "environment": lambda value: _environment(value, variables),
        }
        given = {key: read(self._fields[key]) for key, read in readers.items() if key in self._fields}
        if "diff" in self._fields:
            given.update(self._diff(self._fields["diff"], given.get("notes", [])))
        if given.get("edits"):
            given["rules"] = 2
        identity = ("name", "family", "package", "distribution", "requires")
        return {**{key: getattr(self, key) for key in identity}, **given}

    def _diff(self, value: Value, notes: list[object]) -> dict[str, Any]:
        folder = _name(self._fields["diff_directory"], diff.DIRECTORY) if "diff_directory" in self._fields else ""
        read = diff.PatchDiff(self._source(value), {self.package: self.distribution}, diff.Options(directory=folder))
        if read.package != self.package:
            changed = read.package or "no package"
            raise value.error(f"the diff changes {changed}, and the patch is for {self.package}. {IF_INSIDE}")
        return {"diffs": read.diffs, **({"notes": [*notes, *read.notes()]} if read.left_out else {})}

    def _path(self, value: Value) -> str:
        if not is_inside(value.text(), self.package):
            raise value.error(f"`{value.text()}` is outside the package. Paths start with `{self.package}/`.")
        return value.text()

    def _place(self, value: Value, fields: Mapping[str, Value], kinds: tuple[str, ...], file: str) -> dict[str, Any]:
        given = [kind for kind in kinds if kind in fields]
        if len(given) > 1:
            raise value.error(f"give one place, not {' and '.join(given)}.")
        place: dict[str, Any] = {"file": self._path(fields["file"]) if "file" in fields else file}
        if "in" in fields:
            place["scope"] = _name(fields["in"], r"\w+(\.\w+)*")
        place.update({key: fields[key].flag() for key in ("last", "every") if key in fields})
        for kind in given:
            wanted = fields[kind]
            if kind == "calls_only":
                return {**place, "kind": kind, "value": " ".join(_name(each, r"[\w.]+") for each in wanted)}
            if not wanted.text().strip():
                raise wanted.error(f"`{kind}` is empty.")
            if kind == "statement":
                try:
                    syntax.pattern(wanted.text())
                except Misfit as misfit:
                    raise wanted.error(f"{misfit}.") from None
            place.update(kind=kind, value=wanted.text() if kind in ("text", "statement") else _name(wanted, r"[\w.]+"))
        return place

    def _condition(self, value: Value, file: str = "") -> object:
        kinds = (*_PLACES, "parameter", "calls_only")

        def one(item: Value) -> dict[str, Any]:
            return self._place(item, item.fields(("file", "in", *kinds), [] if file else ["file"]), kinds, file)

        return [one(item) for item in value] if value.is_list() else one(value)

    def _guards(self, fields: Mapping[str, Value], file: str = "") -> dict[str, object]:
        return {key: self._condition(fields[key], file) for key in ("when", "unless") if key in fields}

    def _note(self, value: Value) -> dict[str, Any]:
        fields = value.fields(("say", "when", "unless"), ["say"])
        return {"say": fields["say"].text().strip(), **self._guards(fields)}

    def _fault(self, value: Value) -> dict[str, Any]:
        fields = value.fields(("fault", "with", "when", "unless"), ["fault"])
        for feature in fields.get("with", ()):
            if feature.text() not in FEATURES:
                raise feature.error(unknown("feature", feature.text(), FEATURES))
        return {
            "patch": self.name,
            "package": self.package,
            "versions": _versions(self._fields["versions"]) if "versions" in self._fields else "",
            "say": f"{fields['fault'].text().strip().rstrip('.')}.",
            "features": [feature.text() for feature in fields.get("with", ())],
            **self._guards(fields),
        }

    def _edit(self, value: Value) -> dict[str, Any]:
        allowed = ("file", "in", "last", "every", "versions", "when", "unless", *_PLACES, *_PLACED, *_UNPLACED)
        fields = value.fields(allowed, ["file"])
        place = self._place(value, fields, _PLACES, "")
        actions = [action for action in (*_PLACED, *_UNPLACED) if action in fields]
        if len(actions) != 1:
            raise value.error(f"an edit has exactly one of {', '.join((*_PLACED, *_UNPLACED))}.")
        action, kind = actions[0], place.get("kind")
        if (action in _PLACED) != bool(kind):
            raise value.error(
                f"`{action}` takes no place." if kind else f"`{action}` needs one of {', '.join(_PLACES)}."
            )
        if "every" in fields and (action != "wrap" or "last" in fields):
            raise value.error("`every` goes only with `wrap`, and not with `last`.")
        if kind == "text" and action != "replace":
            raise value.error("`text` goes only with `replace`.")
        code = " ".join(fields[action].texts()) if action == "allow_parameters" else fields[action].text()
        if kind != "text" and action != "allow_parameters":
            if not code.strip():
                raise fields[action].error(f"`{action}` is empty. To remove a statement, replace it with `pass`.")
            try:
                syntax.parse(_AS_PYTHON.get(action, "{}").format(code.rstrip()).encode())
            except Misfit as misfit:
                raise fields[action].error(f"`{action}` is not valid Python: {misfit}.") from None
        edit = {"place": place, "action": action, "code": code, **self._guards(fields, place["file"])}
        return {**edit, "versions": _versions(fields["versions"])} if "versions" in fields else edit

    def _files(self, value: Value, variables: Mapping[str, Any], sources: Sources) -> list[dict[str, Any]]:
        listed = list(self._listed(value))
        by_hash = sum(path.stat().st_size for path, _, _ in listed if path) > MAX_INLINE_BYTES
        additions = []
        for path, template, entry in listed:
            data: object = None
            if path and by_hash and not template:
                data = [sources.add(path), path.stat().st_size]
            if path and (data is None or entry["dest"].endswith(".py")):
                content = templates.render(path, variables) if template else path.read_bytes()
                if self._foreign and entry["dest"].endswith(".py"):  # ours have a test suite
                    _check_python(path, content)
                data = data or base64.b64encode(content).decode()
            additions.append({**entry, "data": data})
        return additions

    def _listed(self, value: Value) -> Iterator[tuple[Path | None, bool, dict[str, Any]]]:
        """Each file's source, whether that is a template, and the rest of its `Addition`."""
        count = size = 0
        for item in value:
            fields = item.fields(("src", "dest", *_FLAGS), ["dest"])
            keep, delete, verbatim = (key in fields and fields[key].flag() for key in _FLAGS)
            if delete == ("src" in fields):
                raise item.error("give either `src` or `delete: true`.")
            if delete:
                yield None, False, {"dest": self._path(fields["dest"])}
                continue
            for path, dest in self._sources(fields["src"], fields["dest"], verbatim):
                count, size = count + 1, size + path.stat().st_size
                if size > MAX_BYTES or count > MAX_FILES:
                    raise item.error(f"a patch holds at most {MAX_FILES} files and {MAX_BYTES >> 30} GiB.")
                pointers.check(path)
                flags = {"keep_existing": keep, "executable": bool(path.stat().st_mode & 0o100)}
                yield path, _is_template(path, verbatim), {"dest": dest, **flags}

    def _source(self, src: Value) -> Path:
        source = self.folder / src.text()
        if not os.path.exists(source) or not f"{os.path.normpath(source)}/".startswith(
            f"{os.path.normpath(self.folder)}/"
        ):
            raise src.error(f"there is no `{src.text()}` in {self.folder}.")
        return source

    def _sources(self, src: Value, dest: Value, verbatim: bool) -> Iterator[tuple[Path, str]]:
        source = self._source(src)
        if source.is_file():
            yield source, self._path(dest)
            return
        for path in sorted(source.rglob("*")):
            relative = path.relative_to(source)
            if path.is_symlink() and not path.is_file():
                raise src.error(f"{path} is a link to a folder or to nothing. Put the files themselves there.")
            if path.is_file() and not {"__pycache__", ".git"} & set(relative.parts):
                name = relative.with_suffix("") if _is_template(path, verbatim) else relative
                target = f"{dest.text().rstrip('/')}/{name}"
                if not is_inside(target, self.package):
                    raise dest.error(f"`{target}` is outside the package. Paths start with `{self.package}/`.")
                yield path, target


def _is_template(path: Path, verbatim: bool) -> bool:
    return path.suffix == ".j2" and not verbatim


def _check_python(path: Path, source: bytes) -> None:
    try:
        syntax.check(source, path.name)
    except Misfit as misfit:
        raise Refusal(f"{path}:{getattr(misfit.__cause__, 'lineno', None) or 1}: {misfit}.") from None


def _name(value: Value, pattern: str) -> str:
    if not re.fullmatch(pattern, value.text()):
        raise value.error(f"`{value.text()}` is not a valid name here.")
    return value.text()


def _versions(value: Value) -> str:
    try:
        versions.clauses(value.text())
    except ValueError as error:
        raise value.error(f"{error}.") from None
    return value.text()


def _environment(value: Value, variables: Mapping[str, Any]) -> dict[str, str]:
    environment: dict[str, str] = {}
    for item in value:
        fields = item.fields(("when", "set", "needs"), ["set"])
        setting = fields["when"].text() if "when" in fields else ""
        if setting and setting not in variables:
            raise fields["when"].error(f"there is no variable `{setting}`.")
        if setting and str(variables[setting]).lower() not in ("true", "yes", "on", "1"):
            continue
        service = {**variables.get("bi100_env", {}), **variables.get("bi100_service_env", {})}
        for name, pattern in (fields["needs"].fields() if "needs" in fields else {}).items():
            try:
                fits = name in service and re.fullmatch(pattern.text(), str(service[name]))
            except re.error as error:
                raise pattern.error(f"not a regular expression: {error}.") from None
            if not fits:
                raise Refusal(
                    f"{setting or item.path} needs {name} in bi100_service_env, with a value like `{pattern.text()}`."
                )
        environment.update({name: each.text() for name, each in fields["set"].fields().items()})
    return environment
