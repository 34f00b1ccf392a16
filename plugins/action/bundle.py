"""Save a node's state and logs as an archive on the controller."""

import io
import json
import tarfile
from collections.abc import Mapping
from urllib.parse import quote

import yaml
from ansible.release import __version__ as ansible_version
from ansible.utils.display import Display

from ..module_utils._base import disk
from ..plugin_utils._actions.action import NodeAction, Result
from ..plugin_utils._inputs.specs import ROOT
from ..plugin_utils._reporting import stored


class ActionModule(NodeAction):
    def perform(self) -> Result:
        """Fetch the parts of the node's bundle, and save them as one archive in the report folder."""
        # The last report is sent to the node, so that the node masks its secrets in it.
        result = self.call(last_run=stored.last_run_on(self.report_dir(), self.host))
        if result.get("failed"):
            return result
        name = f"{quote(self.host, safe='')}-{self.ledger.run}"
        parts = result.pop("parts")
        about = {"schema": 1, "node": self.host, "collection": _version(), "ansible": ansible_version}
        parts["bundle.json"] = json.dumps({**about, "missing": result["missing"]}, indent=1) + "\n"
        path = self.report_dir() / "bundles" / f"{name}.tar.gz"
        disk.save(path, _archive(name, parts, self.ledger.started))
        lacks = f" (without {', '.join(result['missing'])}; bundle.json says why)" if result["missing"] else ""
        Display().display(f"Bundle: {path}{lacks}")
        return {**result, "path": str(path)}


def _version() -> str:
    """Return the collection's version, whether it is installed or a checkout."""
    built = ROOT / "MANIFEST.json"
    if built.exists():
        return str(json.loads(built.read_bytes())["collection_info"]["version"])
    return str(yaml.safe_load((ROOT / "galaxy.yml").read_bytes())["version"])


def _archive(folder: str, parts: Mapping[str, str], time: float) -> bytes:
    """Return a .tar.gz of the parts, in one folder."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in sorted(parts.items()):
            data = text.encode(errors="backslashreplace")
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(data)
            entry.mtime = int(time)
            entry.mode = 0o600
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()
