"""The packages of docs/architecture.md import only downwards, and no file imports itself through others."""

import ast
from pathlib import Path

import pytest

PLUGINS = Path(__file__).resolve().parents[2] / "plugins"
NODE = {
    "_base": "",
    "_patching": "_base",
    "_serving": "_base",
    "_probing": "_base",
    "_gate": "_base _serving",
    "_measuring": "_base _serving",
    "_balancers": "_base",
    "_places": "_base _patching _serving _probing",
    "_steps": "_base _patching _serving _probing _gate _measuring _balancers _places",
    "_image": "_base _serving _probing _gate _places _steps",
}
CONTROLLER = {
    "_inputs": "_base",
    "_patches": "_base _inputs _patching",
    "_rollout": "_base _balancers",
    "_kubernetes": "_base _inputs _patches _rollout",
    "_reporting": "_base _rollout",
    "_comparing": "_base _measuring _rollout _reporting",
    "_adopting": "_base _inputs",
    "_actions": "_base _inputs _patches _rollout _reporting _comparing _balancers _measuring",
}
MAY_IMPORT = {**NODE, **CONTROLLER}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            yield from ((source / each.name if source.is_dir() else source).with_suffix(".py") for each in node.names)


GRAPH = {path: set(imports(path)) for path in PLUGINS.glob("*_utils/**/*.py")}


def package(path):
    return path.relative_to(PLUGINS).parts[1]


def test_every_file_is_in_a_known_package():
    assert set(map(package, GRAPH)) == set(MAY_IMPORT)
    assert [path for path in GRAPH if path.name == "__init__.py" and path.stat().st_size] == []


@pytest.mark.parametrize("name", MAY_IMPORT)
def test_a_package_imports_only_those_in_its_row(name):
    allowed = {name, *MAY_IMPORT[name].split()}
    ours = (path for path in GRAPH if package(path) == name)
    assert [(path, other) for path in ours for other in GRAPH[path] if package(other) not in allowed] == []


def test_every_import_names_a_file():
    """mypy lets a missing one pass, and Ansible finds out only when it packs the module."""
    assert [(path, other) for path in PLUGINS.rglob("*.py") for other in imports(path) if not other.exists()] == []


def test_there_is_no_cycle():
    left = set(GRAPH)
    while leaves := {path for path in left if not GRAPH[path] & left}:
        left -= leaves
    assert not left


def test_the_file_that_is_sent_into_containers_imports_nothing_of_ours():
    assert GRAPH[PLUGINS / "module_utils/_base/disk.py"] == set()
