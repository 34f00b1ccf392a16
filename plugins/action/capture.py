import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..module_utils._base.errors import Refusal
from ..plugin_utils._actions.action import NodeAction, Result
from ..plugin_utils._patches import captured, catalog


class ActionModule(NodeAction):
    def perform(self) -> Result:
        folder, package = self._folder(), self.settings["bi100_capture_package"]
        read = self.call(distribution=catalog.DISTRIBUTIONS.get(package, package))
        if read.get("failed"):
            return read
        others = read["found"]["others"]
        result = self._keep(folder, package, read["found"])
        notes = [
            f"{name} was edited too, in {', '.join(paths[:3])}{' and more' if paths[3:] else ''}. "
            f"Capture it with bi100_capture_package={name}."
            for name, paths in others.items()
        ]
        return {**result, "others": others, "msg": " ".join([result["msg"], *notes])}

    def _keep(self, folder: Path, package: str, found: Mapping[str, Any]) -> Result:
        if not found["paths"]:
            return {"changed": False, "captured": [], "msg": f"{self.host} has no hand edits in {package}."}
        result = {"changed": True, "captured": found["paths"], "path": str(folder)}
        if self._task.check_mode:
            return {**result, "msg": f"Would write {folder}."}
        patch = captured.write(folder, package, self.host, found)
        adopted = self.call(selection={"patches": [{**patch, "asked": True}], "families": []})
        if adopted.get("failed"):
            shutil.rmtree(folder)
            return adopted
        return {**result, "msg": f"Wrote {folder}. Read it, then run site.yml or patch.yml on the fleet."}

    def _folder(self) -> Path:
        dirs = self.settings["bi100_patch_dirs"]
        name = self.settings["bi100_capture_name"] or f"captured_{self.ledger.run.partition('-')[0]}"
        if len(self.variables["ansible_play_hosts_all"]) > 1:
            raise Refusal("A capture takes one node. Name it with --limit.")
        if not dirs or Path(dirs[-1], "patch.yml").exists():
            raise Refusal("The patch goes into the last of bi100_patch_dirs. Name a folder of patches there.")
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise Refusal(f"bi100_capture_name `{name}` must be a plain name for a folder.")
        if name in catalog.available(each for each in dirs if Path(each).exists()):
            raise Refusal(f"There is a patch named {name} already. Choose another bi100_capture_name.")
        return Path(dirs[-1], name).absolute()
