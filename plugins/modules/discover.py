#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: discover
short_description: Write an inventory of the servers that were found
description:
  - Writes C(hosts.yml) in C(bi100_discover_dir) on the controller, from what M(bi100.fleet.discover_info) has found.
  - It fails where a host or a server couldn't be read, and where someone has changed that file.
  - Run it once for the play. In check mode it shows the file, and writes nothing.
author: The bi100.fleet maintainers
"""

EXAMPLES = r"""
- name: Write the inventory
  bi100.fleet.discover:
  run_once: true
"""

RETURN = r"""
path:
  description: The inventory file.
  returned: success
  type: str
"""
