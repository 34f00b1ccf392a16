"""Baking an image, and writing a build context."""

import json

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._places.container.bake import BakeSettings, bake
from ansible_collections.bi100.fleet.plugins.module_utils._serving.settings import ServiceSettings
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import program

from lab import image
from tests.support.playbook import play
from tests.support.toy import write

BASE, BAKED = "localhost/site:base", "localhost/site:baked"
KEPT = ("Entrypoint", "Cmd", "Env", "User", "WorkingDir")


def baked_by(node):
    read = node.settings.read
    return bake(read(BakeSettings), read(ServiceSettings), node.selection(), False, program.build(specs.DEFAULTS))


def build(host, folder, tag, dockerfile=None):
    if dockerfile:
        folder.mkdir()
        (folder / "Dockerfile").write_text(dockerfile)
    host.engine.run("build", "--network=none", "--tag", tag, folder)


def test_a_bake_adds_one_layer_and_its_context_builds_the_same_generation(host):
    own = 'USER nobody\nWORKDIR /tmp\nENTRYPOINT ["nice"]\nCMD ["sleep", "600"]\n'
    build(host, host.folder / "base", BASE, f"FROM {image.NAME}\n{own}")
    host.settings.update(bake_base=BASE, bake_tag=BAKED, bake_context=str(host.folder / "context"), patches=None)
    document, large = "package: vllm\nfiles: [{src: files, dest: vllm}]", bytes(range(256)) * (9 << 12)
    write(host.folder / "large", {"files/k.so": large, "files/k.py": "K = 1\n", "patch.yml": document})
    host.settings["patch_dirs"] = [str(host.folder / "large")]
    assert "changed=1" in play("bake", host.inventory()).passed().output
    base, baked = host.inspect(BASE, "image"), host.inspect(BAKED, "image")
    assert baked["RootFS"]["Layers"][:-1] == base["RootFS"]["Layers"]
    assert baked["Size"] - base["Size"] - len(large) < 2 << 20
    assert [baked["Config"][key] for key in KEPT] == [base["Config"][key] for key in KEPT]
    labels = baked["Config"]["Labels"]
    assert "prefill_dispatch" in labels["bi100.fleet.patches"].split(",")

    assert "changed=0" in play("bake", host.inventory()).passed().output
    assert host.inspect(BAKED, "image")["Id"] == baked["Id"]

    build(host, host.folder / "context", "localhost/site:built")
    assert host.inspect("localhost/site:built", "image")["Config"]["User"] == "nobody"
    for tag in (BAKED, "localhost/site:built"):
        node = host.node(container_image=tag)
        plan = node.patcher.plan(node.selection())
        assert plan.current == labels["bi100.fleet.generation"] and plan.trees[0].present["vllm/k.so"].content == large
        # As the base's user, who isn't root.
        status = json.loads(host.engine.run("run", "--rm", "--network=none", tag, "bi100", "status"))
        assert (status["generation"], status["state"]) == (plan.current, "waiting")
        host.engine.run("run", "--rm", "--network=none", tag, "touch", "/var/lib/bi100/runtime/evidence/some")
        started = "import sys; sys.modules['bi100_startup']"
        host.engine.run("run", "--rm", "--network=none", tag, image.PYTHON, "-c", started)
        assert host.inspect(tag, "image")["Config"]["Labels"]["bi100.fleet.program"] == "1"
    with pytest.raises(RuntimeError, match="doesn't know its base's entrypoint"):
        host.engine.run("run", "--rm", "--network=none", "localhost/site:built", "bi100", "serve", "--entrypoint")


def test_a_baked_image_carries_its_originals(host):
    baked_by(host.node(bake_base=image.NAME, bake_tag="localhost/site:tiles"))
    again = host.node(bake_base="localhost/site:tiles", bake_tag="localhost/site:other", patches=["triton_import"])
    plan, _ = baked_by(again)
    assert plan.statuses["triton_tiles"].state == "absent"
    host.create(tag="localhost/site:other")
    assert host.shell(f"grep -rl bi100_tiles {host.site}/vllm; find {host.site}/vllm -name 'bi100_tiles*'") == ""
    assert host.patch(patch_state="absent", patches=None).changed_paths() == ["vllm/triton_utils/importing.py"]
    assert host.shell(f"grep -c '^HAS_TRITON = False' {host.site}/vllm/triton_utils/importing.py") == "1"


def test_a_refused_patch_leaves_no_image(host):
    (host.folder / "patches/misfit").mkdir(parents=True)
    (host.folder / "patches/misfit/patch.yml").write_text(
        "package: vllm\nedits: [{file: vllm/__init__.py, calls: absent, before: pass}]"
    )
    before, patch_dirs = host.images(), [str(host.folder / "patches")]
    with pytest.raises(Refusal, match="misfit"):
        baked_by(host.node(bake_base=image.NAME, bake_tag="localhost/site:no", patch_dirs=patch_dirs))
    assert (host.images(), host.names()) == (before, [])
