"""Write an inventory from the servers that `discover_info` found."""

from pathlib import Path

from ansible.utils.display import Display

from ..module_utils._base import disk
from ..module_utils._base.errors import Refusal
from ..module_utils._base.found import DiscoveredServer
from ..plugin_utils._actions.action import Action, Result
from ..plugin_utils._actions.carried import carried
from ..plugin_utils._adopting import fleet, text
from ..plugin_utils._inputs.ansible_internals import extra_variables


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        """Write an inventory from the servers that were discovered on the play's hosts."""
        try:
            folder = Path(self.read_settings("bi100_discover_dir")["bi100_discover_dir"]).absolute()
            sources = [self._source(host) for host in self.variables["ansible_play_hosts_all"]]
            return self._write(fleet.adopt(sources), folder)
        except (OSError, Refusal) as error:
            return {"failed": True, "msg": f"Can't write the inventory: {error}. Check bi100_discover_dir."}

    def _source(self, host: object) -> fleet.Source:
        """Return the servers that were found on a host, or why it couldn't be examined."""
        name = str(host)
        discovery = self.ledger.kept(name, "discovery")
        error = self.ledger.host(name).error
        trouble = ""
        if not discovery:
            trouble = error.message if error else "Its task failed, as Ansible's output shows."
        variables = carried(self.variables["hostvars"], name, extra_variables(self))
        servers = [DiscoveredServer(**fields) for fields in discovery.get("servers", ())]
        return fleet.Source(name, variables, servers, trouble)

    def _write(self, adopted: fleet.Inventory, folder: Path) -> Result:
        """Write the inventory. If the one that is there was changed by hand, write beside it, and fail."""
        path = folder / "hosts.yml"
        troubles = list(adopted.troubles)
        if not adopted.servers:
            sentences = [
                "No server can be adopted on these hosts, so nothing was written.",
                *troubles,
                *adopted.remarks,
            ]
            return {"failed": True, "msg": " ".join(sentences)}
        new = text.inventory(adopted, path)
        old = _read(path)
        if old is not None and not text.is_untouched(old):
            aside = folder / "found.txt"  # Ansible takes no .txt for an inventory
            troubles.append(f"{path} was changed by hand, and stays as it is. Compare it with {aside}.")
            path = aside
            old = _read(aside)
        if new != old and not self._task.check_mode:
            disk.save(path, new.encode(), 0o644)
        Display().display(new if self._task.check_mode else text.summary(adopted, path))
        failure = {"failed": True, "msg": " ".join(troubles)} if troubles else {}
        return {"changed": new != old, "path": str(path), **failure}


def _read(path: Path) -> str | None:
    return path.read_text("utf-8-sig", "replace") if path.exists() else None
