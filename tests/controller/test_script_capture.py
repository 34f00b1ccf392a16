"""A team's patch script, run in real namespaces on the toy package."""

import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import Settings
from ansible_collections.bi100.fleet.plugins.module_utils._places import namespaces
from ansible_collections.bi100.fleet.plugins.module_utils._steps import script_capture
from ansible_collections.bi100.fleet.plugins.module_utils._steps.target import Target
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches.script import Script
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches.script_patches import Output

from lab import system
from tests.support.toy import CORE, UTIL, Toy, contents, release, set_limit, stamps, wheel, write
from tests.support.toy_fleet import ToyFleet

MODELS = "models/__init__.py"


class Team(Toy):
    """Its script is `ops/patch_ops.sh`. The node's Python has only the toy's packages."""

    def __init__(self, folder):
        super().__init__(folder)
        write(self.site, release("1.0", {MODELS: b"V = 1\n", "models/old/a.py": b""}, "models"))
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        self.ops = folder / "ops"
        self.ops.mkdir()

    def run(self, text):
        write(self.ops, {"patch_ops.sh": f"set -eu\nSITE={self.site}\n{text}\n"})
        self.script = Script(self.ops / "patch_ops.sh")
        with (self.folder / "ops.zip").open("wb") as packed:
            self.script.pack(packed)
        settings = {name.removeprefix("bi100_"): value for name, value in specs.DEFAULTS.items()}
        settings.update(name="node1", run="run", locked=False, state_dir=str(self.state))
        settings.update(python=str(self.folder / "venv/bin/python"), env={"PYTHONPATH": str(self.site)})
        settings.update(capture_script=str(self.script.path), script_folder=packed.name)
        before = stamps(self.folder)
        try:
            self.found = script_capture.capture(Target(Settings(settings)))
        finally:
            assert stamps(self.folder) == before

    def capture(self, text, write=True):
        self.run(text)
        return Output(self.patches, "ops").replace(self.script, self.found, [str(self.patches)], write)


@pytest.fixture
def team(tmp_path):
    if reason := system.lacking("unshare", root=True):
        pytest.skip(reason)
    return Team(tmp_path)


def test_each_commit_is_captured_from_the_files_as_they_were_found(team):
    found = team.contents()
    write(team.ops, {"k.so": b"\0" * 70_000})
    first = f"echo 'X = 1' >> $SITE/{UTIL}; cp k.so $SITE/vllm; echo 'Q = 1' >> $SITE/{MODELS}; rm -r $SITE/models/old"
    first += "; mkdir $SITE/vllm/new; touch $SITE/vllm/new/a.py"
    assert team.capture(first, write=False) == {"ops_models": "added", "ops_vllm": "added"}
    assert not contents(team.patches)
    team.capture(first)
    assert team.found["outside"] == []
    team.add("limit", set_limit(2))
    team.apply()
    assert team.read(UTIL).endswith(b"'toy'\nX = 1\n") and team.read("vllm/k.so") == b"\0" * 70_000
    assert team.read(MODELS) == b"V = 1\nQ = 1\n" and not (team.site / "models/old").exists()
    assert set(team.capture(first).values()) == {"unchanged"}
    assert team.found["outside"] == []

    second = f"test ! -e $SITE/vllm/k.so; grep 'LIMIT = 1' $SITE/{CORE}; echo 'X = 2' >> $SITE/{UTIL}"
    assert team.capture(second) == {"ops_models": "removed", "ops_vllm": "changed"}
    team.apply()
    limited = found[CORE].replace(b"LIMIT = 1", b"LIMIT = 2")
    assert team.contents() == {**found, CORE: limited, UTIL: found[UTIL] + b"X = 2\n"}


@pytest.mark.parametrize("in_its_folder", [True, False])
def test_what_pip_installs_becomes_wheels(team, in_its_folder):
    """As on CoreX, pip puts the new release in another folder than the one that it takes the old one from."""
    found, links = team.contents(), team.ops if in_its_folder else team.folder
    shipped = wheel(links, "2.0", {MODELS: b"V = 2\n", "models/gone.py": b""}, "models")
    wheel(links, "0.5", {"words/__init__.py": b"W = 5\n"}, "words")
    pip = f"{sys.executable} -m pip --python {team.folder}/venv/bin/python --isolated --no-cache-dir"
    states = team.capture(
        f"rm -r $SITE/models*; {pip} install --no-index --find-links {links} models words\n"
        "cd $(python3 -c 'import models; print(*models.__path__)'); echo 'Q = V' >> __init__.py; rm gone.py"
    )
    assert states.keys() - {"ops_models"} == {shipped.name, "words-0.5-py3-none-any.whl"}
    assert ("ops_models" in states) == in_its_folder
    assert ((team.patches / shipped.name).read_bytes() == shipped.read_bytes()) == in_its_folder
    assert "models-2.0.dist-info/RECORD" in zipfile.ZipFile(team.patches / shipped.name).namelist()
    assert team.found["outside"] == []
    team.apply()
    assert team.evaluate("__import__('models').Q, __import__('words').W", PYTHONDONTWRITEBYTECODE="1") == "2 5"
    assert os.listdir(team.site / "models") == ["__init__.py"]
    team.revert()
    assert team.contents() == found


def test_the_script_reaches_nothing_of_the_node(team, tmp_path_factory):
    """The process, the sockets and the files are this test's own."""
    write(team.folder, {"etc/old.conf": "", "etc/kept.conf": "kept"})
    address, mounts = str(tmp_path_factory.mktemp("s") / "s"), Path("/proc/self/mounts")
    with socket.socket(socket.AF_UNIX) as control, socket.create_server(("127.0.0.1", 0)) as port:
        control.bind(address)
        control.listen()
        server = subprocess.Popen(["sleep", "600"])
        reach = "python3 -c 'import socket; exit(not socket.socket(socket.{}).connect_ex({}))'"
        try:
            team.run(
                f"if kill {server.pid}; then exit 3; fi\n"
                f"""{reach.format("AF_UNIX", f'"{address}"')}\n"""
                f"""{reach.format("AF_INET", f'("127.0.0.1", {port.getsockname()[1]})')}\n"""
                "grep -x 'CapEff:.00000000000000fb' /proc/self/status; test ! -w /proc/sys/vm/swappiness\n"
                f"cd {team.folder}; rm etc/old.conf; echo new > etc/kept.conf; touch $SITE/loose.py\n"
                f"ln -s /nowhere $SITE/vllm/link; echo 'X = 1' >> $SITE/{UTIL}"
            )
            assert server.poll() is None
        finally:
            server.kill()
            server.wait()
    written = ["etc/kept.conf", "etc/old.conf", "site/loose.py", "site/vllm/link"]
    assert team.found["outside"] == [f"{team.folder}/{path}" for path in written]
    assert "upperdir=layers/" not in mounts.read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"echo 'X = 1' >> $SITE/{UTIL}; echo said >&2; exit 3", "failed with exit status 3"),
        (f"cp $SITE/{UTIL} u; cp u $SITE/{UTIL}; echo said", "changed no package"),
    ],
)
def test_a_script_that_fails_or_changes_nothing_leaves_the_last_capture(team, text, words):
    team.capture(f"echo 'Y = 1' >> $SITE/{UTIL}")
    before = contents(team.patches)
    with pytest.raises(Refusal, match=words) as refusal:
        team.capture(text)
    assert refusal.value.details["remarks"] == ["said"]
    assert contents(team.patches) == before


def test_without_namespaces_the_script_is_not_run(team, monkeypatch):
    stand_in = write(team.folder / "bin", {"unshare": "#!/bin/sh\necho 'Operation not permitted' >&2; exit 1\n"})
    (stand_in / "unshare").chmod(0o755)
    monkeypatch.setattr(namespaces, "PATH", str(stand_in))
    with pytest.raises(Refusal, match=r"can't make private namespaces.*not permitted.*ansible_become"):
        team.run(f"touch $SITE/{UTIL}")


def test_on_a_node_that_was_patched_by_hand_copies_are_kept_and_other_edits_named(team):
    write(team.site, {"vllm/qwen.py": "Q = 1\n", CORE: "LIMIT = 7\n"})
    team.run(f"echo 'Q = 1' > $SITE/vllm/qwen.py; echo 'X = 1' >> $SITE/{UTIL}; touch $SITE/vllm/__init__.py")
    (change,) = team.found["changes"]
    assert (change["written"], change["earlier"]) == (["vllm/qwen.py", UTIL], [CORE])


def test_a_patch_that_the_capture_did_not_write_is_not_replaced(team):
    team.add("ops_vllm", set_limit(2))
    before = contents(team.patches)
    with pytest.raises(Refusal, match="Move it away"):
        team.capture(f"echo 'X = 1' >> $SITE/{UTIL}")
    assert contents(team.patches) == before


@pytest.mark.parametrize(
    ("text", "words"), [(None, "not a file"), (b"true\r\n", "LF line ends"), (b"\xef\xbb\xbftrue\n", "byte order mark")]
)
def test_a_script_that_cannot_run_is_refused_on_the_controller(tmp_path, text, words):
    write(tmp_path, {"ops.sh": text} if text else {})
    with pytest.raises(Refusal, match=words):
        Script(tmp_path / "ops.sh")


def test_the_playbook_shows_the_output_and_what_no_patch_holds(team):
    fleet = ToyFleet(team.folder, ["a"])
    fleet.common["bi100_python"] = str(team.folder / "venv/bin/python")
    script = f"#!/bin/sh -e\necho hel''lo\necho 'X = 1' >> {team.folder}/a/site/{UTIL}\ntouch {team.folder}/mark\n"
    write(team.ops, {"patch_ops.sh": script})
    output = fleet.play("capture", "--limit", "a", bi100_capture_script=str(team.ops / "patch_ops.sh")).passed().output
    assert "  hello\n" in output and f"{team.folder}/mark" in output and "patch_ops_vllm: added" in output
    assert (team.patches / "patch_ops_vllm/files" / UTIL).read_text() == "NAME = 'toy'\nX = 1\n"


def test_the_files_of_an_earlier_commit_are_not_named_as_removed(team):
    team.capture("echo 'X = 1' > $SITE/vllm/first.py")
    team.apply()
    team.capture("rm $SITE/models/old/a.py")
    assert team.found["outside"] == []
