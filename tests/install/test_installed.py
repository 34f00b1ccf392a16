"""The collection as users get it, run outside the checkout and without its ansible.cfg."""

import json
import re
import shutil
import tarfile

import pytest

from lab.fleet import Lab
from tests.support.fleet import QUICK, configure
from tests.support.installing import build_tarball, install, run
from tests.support.playbook import BIN, ROOT

NEWEST = ROOT / ".cache/envs/newest/bin"
needs_newest = pytest.mark.skipif(not NEWEST.exists(), reason="needs `scripts/setup newest`")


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
    install(BIN, tmp_path, sources["tarball"])
    modules = [f"bi100.fleet.{path.stem}" for path in ROOT.glob("plugins/modules/*.py")]
    shown = json.loads(run(BIN, tmp_path, "ansible-doc", "--json", *modules))
    assert [name for name in modules if not (shown[name]["doc"]["description"] and shown[name]["examples"])] == []
    roles = [f"bi100.fleet.{path.name}" for path in ROOT.glob("roles/*")]
    shown = json.loads(run(BIN, tmp_path, "ansible-doc", "--json", "--type", "role", *roles))
    assert [name for name in roles if not shown[name]["entry_points"]["main"]["description"]] == []


@pytest.mark.parametrize(
    ("tools", "source", "warps"),  # a change of warps makes each version of Ansible restart the node once
    [
        pytest.param(BIN, "tarball", 8, id="2.19-tarball"),
        pytest.param(BIN, "git", 8, id="2.19-git"),
        pytest.param(NEWEST, "git", 4, id="newest-git", marks=needs_newest),
    ],
)
def test_the_main_job_runs(lab, sources, tmp_path, tools, source, warps):
    install(tools, tmp_path, sources[source])
    options = ("-i", lab.inventory, "-e", f"bi100_triton_warps={warps}")
    run(tools, tmp_path, "ansible-playbook", *options, "bi100.fleet.site")
    check_report(tmp_path)
    assert f"NUM_WARPS = {warps}" in (lab["node1"].site / "vllm/bi100_tiles.py").read_text()
    if tools == NEWEST:
        run(tools, tmp_path, "ansible-playbook", *options, "bi100.fleet.audit")


@needs_newest
def test_the_main_job_runs_through_ansible_runner(lab, sources, tmp_path):
    """As in AWX, the job is a playbook of the site's project."""
    install(NEWEST, tmp_path, sources["tarball"])
    project = tmp_path / "job/project"
    project.mkdir(parents=True)
    (project / "fleet.yml").write_text("- ansible.builtin.import_playbook: bi100.fleet.site\n")
    output = run(NEWEST, tmp_path, "ansible-runner", "run", "job", "-p", "fleet.yml", "--inventory", lab.inventory)
    assert re.search(rf"node1 +{check_report(project)['outcome']} +fallback", output)
