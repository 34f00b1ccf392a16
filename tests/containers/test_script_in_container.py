"""A team's patch script, for a server in a container."""

from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import Settings
from ansible_collections.bi100.fleet.plugins.module_utils._steps import script_capture
from ansible_collections.bi100.fleet.plugins.module_utils._steps.target import Target
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches.script import Script

from tests.support.toy import contents, write

SCRIPT = """set -e
cd /usr/local/corex/lib64/python3/dist-packages/vllm
test ! -e bi100_tiles.py
test ! -e /data/weights
cp "$(dirname "$0")/qwen.py" .
echo 1 > /etc/qwen.conf
"""


def test_the_script_runs_in_an_unpatched_copy_without_the_volumes(host):
    data = write(host.folder / "data", {"weights": "w"})
    host.create(("sleep", "600"), f"--volume={data}:/data")
    host.patch()
    script = Script(write(host.folder / "ops", {"patch_ops.sh": SCRIPT, "qwen.py": "Q = 1\n"}) / "patch_ops.sh")
    with (host.folder / "ops.zip").open("wb") as packed:
        script.pack(packed)
    variables = specs.DEFAULTS | host.variables(capture_script=str(script.path), script_folder=packed.name)
    settings = {name.removeprefix("bi100_"): value for name, value in variables.items()}

    found = script_capture.capture(Target(Settings(settings | {"name": "node1", "run": "run", "locked": False})))
    assert [each["written"] for each in found["changes"]] == [["vllm/qwen.py"]]
    assert found["outside"] == ["/etc/qwen.conf"]
    host.shell(f"cd {host.site}/vllm; test -e bi100_tiles.py && test ! -e qwen.py && test ! -e /etc/qwen.conf")
    assert host.names() == ["server"] and contents(data) == {"weights": b"w"}
