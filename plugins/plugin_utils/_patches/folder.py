"""Read a patch folder, and render it for one host as the plain data of `_patching.records.Patch`."""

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
from ...module_utils._patching.setting_lines import SettingLine
from .._inputs import templates, yaml_file
from .._inputs.yaml_file import Value, unknown
from . import diff, pointers
from .sources import Sources

FORMAT = "1"
MAX_BYTES = 1 << 30
MAX_INLINE_BYTES = 1 << 20  # a larger patch sends its files' hashes, and uploads only those that a node lacks
MAX_FILES = 10_000

_KEYS = (
    *("format", "description", "family", "package", "distribution", "versions", "requires", "conflicts", "optional"),
    *("applies_if", "satisfied_if", "files", "diff", "diff_directory", "edits"),
    *("stamp", "check", "environment", "notes", "mends"),
)
_PLACES = ("calls", "assigns", "statement", "text")
_ACTIONS_AT_A_PLACE = ("before", "after", "replace", "wrap", "first_inside")
_OTHER_ACTIONS = ("prepend", "append", "add_parameter", "allow_parameters")
_ACTIONS = (*_ACTIONS_AT_A_PLACE, *_OTHER_ACTIONS)
_FLAGS = ("keep_existing", "delete", "verbatim")
# Wrappers that turn an action's fragment into a whole statement, so that its syntax can be checked.
_AS_PYTHON = {"wrap": "with {}: pass", "add_parameter": "def f({}): pass"}


class PatchFolder:
    """A folder with a patch.yml. The keys needed to select the patch are read at once, and the rest by `render`."""

    def __init__(self, folder: Path, family: str = "") -> None:
        self.folder = folder
        self.name = folder.name
        fields = yaml_file.load(folder / "patch.yml").fields(_KEYS, ["package"])
        self._fields = fields
        if "format" in fields and fields["format"].text() != FORMAT:
            raise fields["format"].error(f"this release reads format {FORMAT}. Upgrade the collection.")
        self.family = family or fields["family"].text()
        self._is_the_sites = family == SITE
        self.package = _name(fields["package"], r"[A-Za-z_]\w*")
        self.distribution = _name(fields["distribution"], r"[\w.-]+") if "distribution" in fields else self.package
        self.requires = fields["requires"].texts() if "requires" in fields else []
        self.conditional = "applies_if" in fields
        self.optional = "optional" in fields and fields["optional"].flag()
        self.origin = str(folder / "patch.yml")
        self.faults = [self._fault(item) for item in fields.get("mends", ())]

    def render(self, variables: Mapping[str, Any], sources: Sources | None = None) -> dict[str, Any]:
        """Return the patch as plain data for a node with these variables."""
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
            given["rules"] = 2  # the current version of `effects.Rules`
        return {
            "name": self.name,
            "family": self.family,
            "package": self.package,
            "distribution": self.distribution,
            "requires": self.requires,
            **given,
        }

    def templates(self) -> dict[str, Path]:
        """Return its templates, by the path of the file that each becomes."""
        files = self._listed_files(self._fields["files"]) if "files" in self._fields else ()
        return {entry["dest"]: path for path, is_template, entry in files if path and is_template}

    def setting_lines(self) -> list[SettingLine]:
        """Return the lines of its templates from which a node can read a setting back."""
        return [
            SettingLine(dest, *line)
            for dest, path in self.templates().items()
            for line in templates.variable_lines(path)
        ]

    def _diff(self, value: Value, notes: list[object]) -> dict[str, Any]:
        """Return the `diffs` of the patch's diff file.

        If a file or a change of mode is left out, also `notes` with one on that.
        """
        folder = _name(self._fields["diff_directory"], diff.DIRECTORY) if "diff_directory" in self._fields else ""
        options = diff.PathOptions(directory=folder)
        patch_diff = diff.PatchDiff(self._source(value), {self.package: self.distribution}, options)
        if patch_diff.package != self.package:
            changed = patch_diff.package or "no package"
            raise value.error(f"the diff changes {changed}, and the patch is for {self.package}. {IF_INSIDE}")
        if patch_diff.notes():
            return {"diffs": patch_diff.diffs, "notes": [*notes, *patch_diff.notes()]}
        return {"diffs": patch_diff.diffs}

    def _path(self, value: Value) -> str:
        """Return the value as a path, and refuse one outside the package."""
        if not is_inside(value.text(), self.package):
            raise value.error(f"`{value.text()}` is outside the package. Paths start with `{self.package}/`.")
        return value.text()

    def _place(self, value: Value, fields: Mapping[str, Value], kinds: tuple[str, ...], file: str) -> dict[str, Any]:
        """Return the place that the fields name, by at most one of `kinds`. `file` is the default for its file."""
        given = [kind for kind in kinds if kind in fields]
        if len(given) > 1:
            raise value.error(f"give one place, not {' and '.join(given)}.")
        place: dict[str, Any] = {"file": self._path(fields["file"]) if "file" in fields else file}
        if "in" in fields:
            place["scope"] = _name(fields["in"], r"\w+(\.\w+)*")
        place.update({key: fields[key].flag() for key in ("last", "every") if key in fields})
        if given:
            kind = given[0]
            place.update(kind=kind, value=_sought(kind, fields[kind]))
        return place

    def _condition(self, value: Value, file: str = "") -> object:
        """Return a condition, which is one place or a list of them. Each must name its file unless `file` is given."""
        kinds = (*_PLACES, "parameter", "calls_only")
        required = [] if file else ["file"]

        def place_of(item: Value) -> dict[str, Any]:
            fields = item.fields(("file", "in", *kinds), required)
            return self._place(item, fields, kinds, file)

        return [place_of(item) for item in value] if value.is_list() else place_of(value)

    def _guards(self, fields: Mapping[str, Value], file: str = "") -> dict[str, object]:
        """Return the conditions `when` and `unless`, where the fields have them."""
        return {key: self._condition(fields[key], file) for key in ("when", "unless") if key in fields}

    def _note(self, value: Value) -> dict[str, Any]:
        fields = value.fields(("say", "when", "unless"), ["say"])
        return {"say": fields["say"].text().strip(), **self._guards(fields)}

    def _fault(self, value: Value) -> dict[str, Any]:
        """Return one entry of `mends`: a fault that an install has while it lacks this patch."""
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
        """Return one entry of `edits`, and refuse one whose action and place don't go together."""
        allowed = ("file", "in", "last", "every", "versions", "when", "unless", *_PLACES, *_ACTIONS)
        fields = value.fields(allowed, ["file"])
        place = self._place(value, fields, _PLACES, file="")
        actions = [action for action in _ACTIONS if action in fields]
        if len(actions) != 1:
            raise value.error(f"an edit has exactly one of {', '.join(_ACTIONS)}.")
        action = actions[0]
        kind = place.get("kind")
        if kind and action not in _ACTIONS_AT_A_PLACE:
            raise value.error(f"`{action}` takes no place.")
        if not kind and action in _ACTIONS_AT_A_PLACE:
            raise value.error(f"`{action}` needs one of {', '.join(_PLACES)}.")
        if "every" in fields and (action != "wrap" or "last" in fields):
            raise value.error("`every` goes only with `wrap`, and not with `last`.")
        if kind == "text" and action != "replace":
            raise value.error("`text` goes only with `replace`.")
        code = _edit_code(action, fields[action], kind)
        edit = {"place": place, "action": action, "code": code, **self._guards(fields, place["file"])}
        if "versions" in fields:
            edit["versions"] = _versions(fields["versions"])
        return edit

    def _files(self, value: Value, variables: Mapping[str, Any], sources: Sources) -> list[dict[str, Any]]:
        """Return the data of an `Addition` for each file. Its `data` is Base64, or a hash and a size, or None."""
        listed = list(self._listed_files(value))
        is_large_patch = sum(path.stat().st_size for path, _, _ in listed if path) > MAX_INLINE_BYTES
        additions = []
        for path, is_template, entry in listed:
            data: object
            if not path:
                data = None
            elif is_large_patch and not is_template:
                data = [sources.add(path), path.stat().st_size]
                if self._needs_check(entry["dest"]):
                    _check_python(path, path.read_bytes())
            else:
                content = templates.render(path, variables) if is_template else path.read_bytes()
                if self._needs_check(entry["dest"]):
                    _check_python(path, content)
                data = base64.b64encode(content).decode()
            additions.append({**entry, "data": data})
        return additions

    def _needs_check(self, dest: str) -> bool:
        """Return whether to check the file's syntax: it is Python in a user's patch. Our own patches have tests."""
        return self._is_the_sites and dest.endswith(".py")

    def _listed_files(self, value: Value) -> Iterator[tuple[Path | None, bool, dict[str, Any]]]:
        """Yield each file's source, whether that is a template, and the rest of its `Addition`."""
        count = 0
        size = 0
        for item in value:
            fields = item.fields(("src", "dest", *_FLAGS), ["dest"])
            keep, delete, verbatim = (key in fields and fields[key].flag() for key in _FLAGS)
            has_source = "src" in fields
            if (delete and has_source) or (not delete and not has_source):
                raise item.error("give either `src` or `delete: true`.")
            if delete:
                yield None, False, {"dest": self._path(fields["dest"])}
                continue
            for path, dest in self._sources(fields["src"], fields["dest"], verbatim):
                count += 1
                size += path.stat().st_size
                if size > MAX_BYTES or count > MAX_FILES:
                    raise item.error(f"a patch holds at most {MAX_FILES} files and {MAX_BYTES >> 30} GiB.")
                pointers.check(path)
                flags = {"keep_existing": keep, "executable": bool(path.stat().st_mode & 0o100)}
                yield path, _is_template(path, verbatim), {"dest": dest, **flags}

    def _source(self, src: Value) -> Path:
        """Return the path that `src` names, and refuse one that is missing or outside the patch's folder."""
        source = self.folder / src.text()
        is_in_folder = f"{os.path.normpath(source)}/".startswith(f"{os.path.normpath(self.folder)}/")
        if not os.path.exists(source) or not is_in_folder:
            raise src.error(f"there is no `{src.text()}` in {self.folder}.")
        return source

    def _sources(self, src: Value, dest: Value, verbatim: bool) -> Iterator[tuple[Path, str]]:
        """Yield the file that `src` names, or each file in that folder, with its path in the package."""
        source = self._source(src)
        if source.is_file():
            yield source, self._path(dest)
            return
        for path in sorted(source.rglob("*")):
            relative = path.relative_to(source)
            if path.is_symlink() and not path.is_file():
                raise src.error(f"{path} is a link to a folder or to nothing. Put the files themselves there.")
            is_litter = "__pycache__" in relative.parts or ".git" in relative.parts
            if path.is_file() and not is_litter:
                name = relative.with_suffix("") if _is_template(path, verbatim) else relative
                target = f"{dest.text().rstrip('/')}/{name}"
                if not is_inside(target, self.package):
                    raise dest.error(f"`{target}` is outside the package. Paths start with `{self.package}/`.")
                yield path, target


def _sought(kind: str, value: Value) -> str:
    """Return the name or code that a place of this kind searches for, and refuse an invalid one."""
    if kind == "calls_only":
        return " ".join(_name(function, r"[\w.]+") for function in value)
    if not value.text().strip():
        raise value.error(f"`{kind}` is empty.")
    if kind == "statement":
        try:
            syntax.pattern(value.text())
        except Misfit as misfit:
            raise value.error(f"{misfit}.") from None
    if kind in ("text", "statement"):
        return value.text()
    return _name(value, r"[\w.]+")


def _edit_code(action: str, value: Value, kind: str | None) -> str:
    """Return the code that an edit puts in at a place of this kind. Where that must be Python, it is checked."""
    if action == "allow_parameters":
        return " ".join(value.texts())
    code = value.text()
    if kind == "text":
        return code
    if not code.strip():
        raise value.error(f"`{action}` is empty. To remove a statement, replace it with `pass`.")
    try:
        syntax.parse(_AS_PYTHON.get(action, "{}").format(code.rstrip()).encode())
    except Misfit as misfit:
        raise value.error(f"`{action}` is not valid Python: {misfit}.") from None
    return code


def _is_template(path: Path, verbatim: bool) -> bool:
    return path.suffix == ".j2" and not verbatim


def _check_python(path: Path, source: bytes) -> None:
    try:
        syntax.check(source, path.name)
    except Misfit as misfit:
        line = getattr(misfit.__cause__, "lineno", None) or 1
        raise Refusal(f"{path}:{line}: {misfit}.") from None


def _name(value: Value, pattern: str) -> str:
    """Return the value's text, and refuse one that doesn't match the pattern."""
    if not re.fullmatch(pattern, value.text()):
        raise value.error(f"`{value.text()}` is not a valid name here.")
    return value.text()


def _versions(value: Value) -> str:
    """Return the value's text, and refuse one that isn't a range of versions."""
    try:
        versions.clauses(value.text())
    except ValueError as error:
        raise value.error(f"{error}.") from None
    return value.text()


def _environment(value: Value, variables: Mapping[str, Any]) -> dict[str, str]:
    """Return the variables that the patch sets for the server, from those entries whose `when` is on."""
    environment: dict[str, str] = {}
    for item in value:
        fields = item.fields(("when", "set", "needs"), ["set"])
        setting = fields["when"].text() if "when" in fields else ""
        if setting and setting not in variables:
            raise fields["when"].error(f"there is no variable `{setting}`.")
        if setting and str(variables[setting]).lower() not in ("true", "yes", "on", "1"):
            continue
        if "needs" in fields:
            _check_needs(fields["needs"], variables, needed_by=setting or item.path)
        environment.update({name: given.text() for name, given in fields["set"].fields().items()})
    return environment


def _check_needs(needs: Value, variables: Mapping[str, Any], needed_by: object) -> None:
    """Refuse unless the server has each of these variables, with a value that matches its pattern."""
    server_env = {**variables.get("bi100_env", {}), **variables.get("bi100_service_env", {})}
    for name, pattern in needs.fields().items():
        try:
            fits = name in server_env and re.fullmatch(pattern.text(), str(server_env[name]))
        except re.error as error:
            raise pattern.error(f"not a regular expression: {error}.") from None
        if not fits:
            raise Refusal(f"{needed_by} needs {name} in bi100_service_env, with a value like `{pattern.text()}`.")
