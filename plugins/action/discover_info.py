"""Find the inference servers on one machine."""

from ..module_utils._base.found import OF_A_SERVER
from ..module_utils._base.store import fingerprint
from ..plugin_utils._actions.action import NodeAction, Result
from ..plugin_utils._inputs.specs import DEFAULTS, PREFIX


class ActionModule(NodeAction):
    def perform(self) -> Result:
        """List the node's servers, keep them in the ledger for the inventory, and return only their ports."""
        # Nobody can guess this salt, since the name of Ansible's temporary folder is random.
        salt = fingerprint([str(self.ledger.folder), self.ledger.started])
        result = self.call(salt=salt, blank={name: DEFAULTS[PREFIX + name] for name in OF_A_SERVER})
        if result.get("failed"):
            return result
        servers = result.pop("servers")
        self.ledger.keep(self.host, "discovery", {"servers": servers})
        return {**result, "ports": [server["port"] for server in servers if not server["left_out"]]}
