from pathlib import Path

from ansible.utils.display import Display

from ..module_utils._base import disk
from ..module_utils._base.errors import Refusal
from ..module_utils._base.found import Found
from ..plugin_utils._actions.action import Action, Result
from ..plugin_utils._actions.carried import carried
from ..plugin_utils._adopting import fleet, text
from ..plugin_utils._inputs.ansible_internals import extra_variables


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        try:
            folder = Path(self.read_settings("bi100_discover_dir")["bi100_discover_dir"]).absolute()
            return self._write(fleet.adopt([*map(self._source, self.variables["ansible_play_hosts_all"])]), folder)
        except (OSError, Refusal) as error:
            return {"failed": True, "msg": f"Can't write the inventory: {error}. Check bi100_discover_dir."}

    def _source(self, host: object) -> fleet.Source:
        name = str(host)
        kept, error = self.ledger.kept(name, "discovery"), self.ledger.host(name).error
        trouble = "" if kept else error.message if error else "Its task failed, as Ansible's output shows."
        variables = carried(self.variables["hostvars"], name, extra_variables(self))
        return fleet.Source(name, variables, [Found(**each) for each in kept.get("servers", ())], trouble)

    def _write(self, found: fleet.Fleet, folder: Path) -> Result:
        path, troubles = folder / "hosts.yml", list(found.troubles)
        if not found.servers:
            said = ["No server can be adopted on these hosts, so nothing was written.", *troubles, *found.remarks]
            return {"failed": True, "msg": " ".join(said)}
        new, old = text.inventory(found, path), _read(path)
        if old is not None and not text.is_untouched(old):
            aside = folder / "found.txt"  # Ansible takes no .txt for an inventory
            troubles.append(f"{path} was changed by hand, and stays as it is. Compare it with {aside}.")
            path, old = aside, _read(aside)
        if new != old and not self._task.check_mode:
            disk.save(path, new.encode(), 0o644)
        Display().display(new if self._task.check_mode else text.summary(found, path))
        failure = {"failed": True, "msg": " ".join(troubles)} if troubles else {}
        return {"changed": new != old, "path": str(path), **failure}


def _read(path: Path) -> str | None:
    return path.read_text("utf-8-sig", "replace") if path.exists() else None
