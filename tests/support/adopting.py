"""What the tests of discover.yml, history.yml and bundle.yml share."""

import json
import subprocess
import tarfile

from tests.support import toy, toy_fleet
from tests.support.playbook import BIN

PYTHON = "/usr/bin/python3"
ENTRY = "vllm.entrypoints.openai.api_server"


def stand_in(site):
    """The toy package, with the stand-in server under the name of vLLM's."""
    server = b"import os, sys\nassert 'argparse' not in sys.modules, 'asked for its flags, it would begin to serve'\n"
    server += b"print('INFO 01-01 00:00:00 api_server.py:1] vLLM API server version 1.0')\n"
    server += b"print('the key is', os.environ.get('VLLM_API_KEY'), flush=True)\n"
    server += toy_fleet.FILES["vllm/server.py"].replace(b'("127.0.0.1",', b'(os.environ.get("TOY_HOST", "127.0.0.1"),')
    return toy.write(site, toy.release("1.0", {**toy.FILES, ENTRY.replace(".", "/") + ".py": server}))


def command(port, *flags):
    return [PYTHON, "-m", ENTRY, "--port", str(port), *flags]


def variables(inventory):
    """Each host's, as Ansible reads them, with templates unfilled."""
    listing = subprocess.check_output([BIN / "ansible-inventory", "-i", inventory, "--list"], stdin=subprocess.DEVNULL)
    return json.loads(listing, object_hook=lambda each: each.get("__ansible_unsafe", each))["_meta"]["hostvars"]


def bundled(reports, host):
    path = max((reports / "bundles").glob(f"{host}-2*.tar.gz"))
    assert path.stat().st_mode & 0o777 == 0o600
    with tarfile.open(path) as archive:
        return {each.name.partition("/")[2]: archive.extractfile(each).read().decode() for each in archive}


def releases(reports, host):
    return json.loads((reports / "history.json").read_text())["nodes"][host]["releases"]
