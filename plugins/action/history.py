"""Show and save the releases that `history_info` read from the nodes."""

import json
from typing import Any

from ansible.utils.display import Display

from ..module_utils._base import disk
from ..module_utils._base.errors import Refusal
from ..plugin_utils._actions.action import Action, Result
from ..plugin_utils._reporting import history


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        """Show the fleet's history and save it as history.json. Fail if a node's own history couldn't be read."""
        nodes = {str(name): self._node(str(name)) for name in self.variables["ansible_play_hosts_all"]}
        try:
            path = self.report_dir() / "history.json"
            document = history.build(path.parent, nodes, limited=bool(self.variables.get("ansible_limit")))
            Display().display(history.text(document, self.origin["command"]["options"]))
            disk.save(path, f"{json.dumps(document)}\n".encode(), 0o644)
        except (OSError, Refusal) as error:
            return {"failed": True, "msg": f"Can't write the history: {error}. Check bi100_report_dir."}
        Display().display(f"History: {path}")
        unread = " ".join(f"{name}: {node['error']}" for name, node in nodes.items() if node["error"])
        if unread:
            return {"path": str(path), "failed": True, "msg": unread}
        return {"path": str(path)}

    def _node(self, name: str) -> dict[str, Any]:
        """Return the releases that a node has kept, or as `error` why it couldn't be read."""
        kept = self.ledger.kept(name, "history")
        error = self.ledger.host(name).error
        trouble = ""
        if not kept:
            trouble = error.message if error else "Its task failed, as Ansible's output shows."
        return {"releases": [], "notes": [], **kept, "error": trouble}
