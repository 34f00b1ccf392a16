"""Build a patched container image, or write its build context."""

import base64
from pathlib import Path

from ..module_utils._base.errors import Refusal
from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.selecting import SelectingAction
from ..plugin_utils._patches import build_context, program


class ActionModule(SelectingAction):
    def call(self, **more: object) -> Result:
        """Run the module, and send it the program `bi100` that goes into the image."""
        return super().call(**more, program=base64.b64encode(program.build(self.settings)).decode())

    def perform(self) -> Result:
        """Bake an image on each host, or write a build context on the controller, or both."""
        base = self.settings["bi100_bake_base"]
        tag = self.settings["bi100_bake_tag"]
        context = self.settings["bi100_bake_context"]
        if not base or not (tag or context):
            raise Refusal("Set bi100_bake_base, and bi100_bake_tag or bi100_bake_context.")
        is_first_host = self.host == self.variables["ansible_play_hosts_all"][0]
        result: Result = super().perform() if tag else {"skipped": not is_first_host, "msg": ""}
        if context and is_first_host and not result.get("failed"):
            user = self.settings["bi100_bake_user"] or result.get("image", {}).get("user")
            files = build_context.files(self.settings, self.selection(), user, result.get("generation"))
            changed = build_context.write(Path(context), files, bool(self._task.check_mode))
            message = f"{result['msg']} The build context is in {context}.".strip()
            return {**result, "changed": changed or result.get("changed", False), "msg": message}
        return result
