"""Turn a node's hand edits, or the changes that a script makes, into patches."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.utils.display import Display

from ..module_utils._base.errors import Refusal
from ..module_utils._base.text import first_few
from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.selecting import SelectingAction
from ..plugin_utils._patches import captured, catalog
from ..plugin_utils._patches.script import Script
from ..plugin_utils._patches.script_patches import Output

_PATHS_SHOWN = 100


class ActionModule(SelectingAction):
    def perform(self) -> Result:
        script = self.settings["bi100_capture_script"]
        if script is None:
            return self._capture_hand_edits()
        return self._capture_script(Path(script))

    def _capture_script(self, path: Path) -> Result:
        """Run a script on a throwaway copy of the node, and write what it changed as patches."""
        folder = self._folder(re.sub(r"\W", "_", path.stem) or "script")
        output = Output(folder.parent, folder.name)
        dirs = self.settings["bi100_patch_dirs"]
        script = Script(path, left_out=[*output.owned(), self.report_dir()])
        with tempfile.NamedTemporaryFile(prefix="bi100-") as packed:
            script.pack(packed)
            result = self.call(capture_script=str(script.path), script_folder=self.send(packed.name, "script.zip"))
        if script_output := result.pop("remarks", None):
            Display().display("\n  ".join([f"The output of {path.name} on {self.host}:", *script_output]))
        if outside := result.get("outside"):
            Display().warning(
                f"No patch holds what {path.name} also wrote or removed: {first_few(outside, _PATHS_SHOWN)}"
            )
        if result.get("failed"):
            return result
        if earlier := [file for change in result["changes"] for file in change["earlier"]]:
            Display().warning(
                f"{self.host} was found with other edits, which no patch holds: {first_few(earlier, _PATHS_SHOWN)}. If "
                f"{path.name} made them and now skips them, capture on a node that it hasn't touched."
            )
        states = output.replace(script, result, dirs, write=not self._task.check_mode)
        changed = set(states.values()) != {"unchanged"}
        if not changed:
            message = f"{output.folder} has these patches already."
        elif self._task.check_mode:
            message = f"Would write to {output.folder}."
        else:
            message = f"Wrote to {output.folder}. Read the patches, then run plan.yml and site.yml on the fleet."
        listed = [f"{name}: {state}" for name, state in states.items()]
        return {"changed": changed, "captured": listed, "outside": outside, "path": str(output.folder), "msg": message}

    def _capture_hand_edits(self) -> Result:
        """Make a patch of the node's hand edits in one package, and name the other packages that have some."""
        folder = self._folder(f"captured_{self.ledger.run.partition('-')[0]}")
        package = self.settings["bi100_capture_package"]
        dirs = self.settings["bi100_patch_dirs"]
        if folder.name in catalog.available(patch_dir for patch_dir in dirs if Path(patch_dir).exists()):
            raise Refusal(f"There is a patch named {folder.name} already. Choose another bi100_capture_name.")
        read = self.call(distribution=catalog.DISTRIBUTIONS.get(package, package))
        if read.get("failed"):
            return read
        others = read["found"]["others"]
        result = self._keep(folder, package, read["found"])
        notes = [
            f"{name} was edited too, in {first_few(paths, 3)}. Capture it with bi100_capture_package={name}."
            for name, paths in others.items()
        ]
        return {**result, "others": others, "msg": " ".join([result["msg"], *notes])}

    def _keep(self, folder: Path, package: str, edits: Mapping[str, Any]) -> Result:
        """Write the edits as a patch, and have the node record its edited files as the result of that patch."""
        if not edits["paths"]:
            return {"changed": False, "captured": [], "msg": f"{self.host} has no hand edits in {package}."}
        result = {"changed": True, "captured": edits["paths"], "path": str(folder)}
        if self._task.check_mode:
            return {**result, "msg": f"Would write {folder}."}
        patch = captured.write(folder, package, f"Hand edits captured on {self.host}", edits)
        adopted = self.call(selection={"patches": [{**patch, "asked": True}], "families": []})
        if adopted.get("failed"):
            shutil.rmtree(folder)
            return adopted
        return {**result, "msg": f"Wrote {folder}. Read it, then run site.yml or patch.yml on the fleet."}

    def _folder(self, usual_name: str) -> Path:
        """Return the folder of the new patch, or refuse settings that give none."""
        dirs = self.settings["bi100_patch_dirs"]
        name = self.settings["bi100_capture_name"] or usual_name
        if len(self.variables["ansible_play_hosts_all"]) > 1:
            raise Refusal("A capture takes one node. Name it with --limit.")
        if not dirs or Path(dirs[-1], "patch.yml").exists():
            raise Refusal("The patch goes into the last of bi100_patch_dirs. Name a folder of patches there.")
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise Refusal(f"bi100_capture_name `{name}` must be a plain name for a folder.")
        return Path(dirs[-1], name).absolute()
