"""Wheels among a site's patches."""

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._patching.patcher import KEEP
from ansible_collections.bi100.fleet.plugins.module_utils._places.container.files import TOMBSTONE

from tests.support.toy import FILES, Toy, release, set_limit, wheel, write

MODELS = "models/__init__.py"


@pytest.fixture
def toy(tmp_path):
    """Its patch for `models` needs release 2.0, and the node has 1.0."""
    made = Toy(tmp_path)
    write(made.site, release("1.0", {MODELS: b"V = 1\n", "models/old.py": b""}, "models"))
    made.add("limit", set_limit(2))
    made.add("classes", {"file": MODELS, "append": "QWEN = V"}, package="models", versions="==2.0")
    return made


def bring(toy):
    return [
        wheel(toy.patches, "2.0", {MODELS: b"V = 2\n"}, "models"),
        wheel(toy.patches, "0.5", {"words/__init__.py": b"W = 5\n"}, "words"),
    ]


def test_wheels_come_go_and_return_with_their_release(toy):
    found, wheels = toy.contents(), bring(toy)
    plan, _ = toy.patcher.apply(toy.selection())
    assert (
        toy.evaluate("__import__('models').QWEN, __import__('words').W, core.LIMIT", PYTHONDONTWRITEBYTECODE="1")
        == "2 5 2"
    )
    assert "models/old.py" not in toy.contents()
    assert not toy.patcher.apply(toy.selection())[1]
    brought, sets = toy.contents(), toy.patcher.stored(plan)
    toy.patcher.store.save("releases", {"sets": sets})

    toy.revert()
    assert toy.contents() == found and not (toy.site / "words").exists()
    assert toy.patcher.apply(toy.patcher.restoring(sets))[0].generation == plan.generation
    assert toy.contents() == brought

    for each in wheels:
        each.unlink()
    toy.drop("classes", "limit")
    toy.apply(patch_dirs=[])
    assert toy.contents() == found


def test_a_package_that_a_wheel_added_is_upgraded_and_still_comes_out(toy):
    found, (_, first) = toy.contents(), bring(toy)
    toy.apply()
    first.unlink()
    wheel(toy.patches, "0.6", {"words/__init__.py": b"W = 6\n"}, "words")
    toy.apply()
    assert [path.name for path in toy.site.glob("words-*")] == ["words-0.6.dist-info"]
    toy.patcher.apply(toy.patcher.restoring([]))
    assert toy.contents() == found
    write(toy.site, {"words/__init__.py": TOMBSTONE})  # as it stays in a stopped container
    assert not toy.patcher.plan(KEEP).changed_paths()


@pytest.mark.parametrize("package", ["models", "absent"])
def test_a_missing_wheel_is_named_as_the_cause(toy, package):
    toy.add("classes", holds={f"{package}/qwen.py": ""}, package=package, versions="==2.0")
    refusal = toy.refusal()
    assert f"put a wheel of {package} ==2.0 in a folder of bi100_patch_dirs" in refusal
    assert "optional" not in refusal


def test_the_engines_wheel_goes_beside_the_others_and_stays(toy):
    bring(toy)
    wheel(toy.patches, "1.5", FILES)
    toy.apply(engine_wheel=str(wheel(toy.folder, "2.0", FILES)))
    toy.revert()
    assert sorted(path.name for path in toy.site.glob("*-info")) == ["models-1.0.dist-info", "vllm-2.0.dist-info"]


def test_wheels_that_cannot_be_installed_are_refused(toy):
    bring(toy)
    second = wheel(toy.patches, "3.0", {MODELS: b""}, "models")
    assert "are both wheels of models. Keep one" in toy.refusal()
    second.write_text("<html>")
    assert f"{second} is not a wheel" in toy.refusal()
    second.unlink()
    wheel(toy.patches, "1.0", {"six.py": b""}, "six")
    assert "holds no Python package" in toy.refusal()
