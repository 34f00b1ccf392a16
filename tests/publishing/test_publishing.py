"""The checks that Ansible's own tools make of a collection."""

import json
import os
import shutil

import pytest
import yaml

from tests.support.installing import build_tarball, install, run
from tests.support.playbook import BIN, ROOT

IMPORTER, NODE38 = (ROOT / ".cache/envs" / name / "bin" for name in ("importer", "node38"))
needs_importer = pytest.mark.skipif(not IMPORTER.exists(), reason="needs `scripts/setup importer`")

# For each of these, ansible-test makes an environment with a script that it downloads, or wants a further program.
NOT_OFFLINE = {
    *("ansible-doc", "changelog", "import", "pep8", "pslint", "pylint"),
    *("runtime-metadata", "shellcheck", "validate-modules", "yamllint"),
}


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    return build_tarball(tmp_path_factory.mktemp("build"))[0]


@needs_importer
def test_galaxy_importer_takes_the_tarball_without_a_warning(tarball, tmp_path):
    without_lint = ("env", "GALAXY_IMPORTER_RUN_ANSIBLE_LINT=false")  # the part `lint` does that
    log = run(IMPORTER, tmp_path, *without_lint, "python", "-m", "galaxy_importer.main", tarball)
    assert [line for line in log.splitlines() if line.startswith(("WARNING", "ERROR"))] == []
    contents = json.loads((tmp_path / "importer_result.json").read_text())["contents"]
    described = {(each["content_type"], each["name"]) for each in contents if each["description"]}
    assert {("module", path.stem) for path in ROOT.glob("plugins/modules/*.py")} <= described
    assert {("role", path.name) for path in ROOT.glob("roles/*")} <= described


@pytest.mark.skipif(not NODE38.exists(), reason="needs `scripts/setup node38`")
def test_the_sanity_tests_that_run_offline_pass(tarball, tmp_path):
    collection, tools = install(BIN, tmp_path, tarball), f"{BIN}{os.pathsep}{NODE38}"
    sanity = ("env", f"--chdir={collection}", "ansible-test", "sanity", "--local")
    tests = set(run(tools, tmp_path, *sanity, "--list-tests").split()) - NOT_OFFLINE
    assert {"action-plugin-docs", "compile", "no-assert"} <= tests
    log = run(tools, tmp_path, *sanity, *(f"--test={name}" for name in sorted(tests)))
    assert 'Running sanity test "compile" on Python 3.8' in log


@needs_importer
def test_the_changelog_is_valid_and_current(tmp_path):
    shutil.copytree(ROOT / "changelogs", tmp_path / "changelogs")
    shutil.copy(ROOT / "galaxy.yml", tmp_path)
    for command in (["lint"], ["lint-changelog-yaml", "changelogs/changelog.yaml"], ["generate"]):
        run(IMPORTER, tmp_path, "antsibull-changelog", *command)
    assert (tmp_path / "CHANGELOG.rst").read_text() == (ROOT / "CHANGELOG.rst").read_text()
    releases = yaml.safe_load((ROOT / "changelogs/changelog.yaml").read_text())["releases"]
    assert yaml.safe_load((ROOT / "galaxy.yml").read_text())["version"] in releases
