import base64
from pathlib import Path

from ..module_utils._base.errors import Refusal
from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.selecting import SelectingAction
from ..plugin_utils._patches import build_context, program


class ActionModule(SelectingAction):
    def call(self, **more: object) -> Result:
        return super().call(**more, program=base64.b64encode(program.build(self.settings)).decode())

    def perform(self) -> Result:
        base, tag, context = (self.settings[f"bi100_bake_{name}"] for name in ("base", "tag", "context"))
        if not base or not (tag or context):
            raise Refusal("Set bi100_bake_base, and bi100_bake_tag or bi100_bake_context.")
        first = self.host == self.variables["ansible_play_hosts_all"][0]
        result: Result = super().perform() if tag else {"skipped": not first, "msg": ""}
        if context and first and not result.get("failed"):
            user = self.settings["bi100_bake_user"] or result.get("image", {}).get("user")
            files = build_context.files(self.settings, self.selection(), user, result.get("generation"))
            changed = build_context.write(Path(context), files, bool(self._task.check_mode))
            message = f"{result['msg']} The build context is in {context}.".strip()
            return {**result, "changed": changed or result.get("changed", False), "msg": message}
        return result
