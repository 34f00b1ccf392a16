"""The collection as users get it, run outside the checkout and without its ansible.cfg."""

import json
import re
import shutil
import tarfile

import pytest

from lab.fleet import Lab
from tests.support.fleet import QUICK, configure
from tests.support.installing import NEWEST, build_tarball, install, needs_newest, run
from tests.support.playbook import BIN, ROOT


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return build_tarball(tmp_path_factory.mktemp("build"))


@pytest.fixture(scope="module")
def sources(build, tmp_path_factory):
    """The repository is made from the working tree, so that it has what isn't committed yet."""
    folder = tmp_path_factory.mktemp("git") / "fleet"
    shutil.copytree(ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "reports", "__pycache__"))
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(BIN, folder, "git", *identity, *command)
    return {"tarball": build[0], "git": f"git+{folder.as_uri()}"}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")).up(nodes=1, start=False) as made:
        configure(made, **QUICK)
        yield made


def check_report(folder):
    node = json.loads((folder / "reports/latest.json").read_text())["nodes"]["node1"]
    assert node["patches"]["prefill_dispatch"]["state"] == "applied"
    assert node["prefill"]["ranks"][0]["cached_calls"]["safe"] > 0
    assert node["generation"] in (folder / "reports/latest.html").read_text()
    return node


def test_the_tarball_holds_the_product_alone(build):
    tarball, log = build
    with tarfile.open(tarball) as archive:
        names = archive.getnames()
    assert {name.partition("/")[0] for name in names} == {
        *("MANIFEST.json", "FILES.json", "LICENSE", "README.md", "CHANGELOG.rst", "CONTRIBUTING.md"),
        *("changelogs", "docs", "files", "inventory", "meta", "playbooks", "plugins", "roles"),
    }
    assert not [name for name in names if name.startswith("inventory/lab")]
    skipped = re.findall(rf"Skipping '{re.escape(str(ROOT))}/(\.[^']*)'", log)
    assert ".cache" in skipped
    assert not [path for path in skipped if "/" in path], "the build walked into a hidden folder"


def test_ansible_doc_shows_every_module_and_role(sources, tmp_path):
    install(BIN, tmp_path, sources["git"])
    modules = [f"bi100.fleet.{path.stem}" for path in ROOT.glob("plugins/modules/*.py")]
    shown = json.loads(run(BIN, tmp_path, "ansible-doc", "--json", *modules))
    assert [name for name in modules if not (shown[name]["doc"]["description"] and shown[name]["examples"])] == []
    roles = [f"bi100.fleet.{path.name}" for path in ROOT.glob("roles/*")]
    shown = json.loads(run(BIN, tmp_path, "ansible-doc", "--json", "--type", "role", *roles))
    assert [name for name in roles if not shown[name]["entry_points"]["main"]["description"]] == []


def test_the_main_job_runs(lab, sources, tmp_path):
    install(BIN, tmp_path, sources["tarball"])
    run(BIN, tmp_path, "ansible-playbook", "-i", lab.inventory, "-e", "bi100_triton_warps=8", "bi100.fleet.site")
    check_report(tmp_path)
    assert "NUM_WARPS = 8" in (lab["node1"].site / "vllm/bi100_tiles.py").read_text()


@needs_newest
def test_the_main_job_runs_from_git_through_ansible_runner_and_the_newest_ansible(lab, sources, tmp_path):
    """As in AWX, the job is a playbook of the site's project. It takes the warps back, and so restarts the node."""
    install(NEWEST, tmp_path, sources["git"])
    project = tmp_path / "job/project"
    project.mkdir(parents=True)
    (project / "fleet.yml").write_text("- ansible.builtin.import_playbook: bi100.fleet.site\n")
    output = run(NEWEST, tmp_path, "ansible-runner", "run", "job", "-p", "fleet.yml", "--inventory", lab.inventory)
    assert check_report(project)["outcome"] == "upgraded"
    assert re.search(r"node1 +upgraded +fallback", output)
    assert "NUM_WARPS = 4" in (lab["node1"].site / "vllm/bi100_tiles.py").read_text()
    run(NEWEST, tmp_path, "ansible-playbook", "-i", lab.inventory, "bi100.fleet.audit")
