#!/usr/bin/env python3
"""The nodes of the lab in .lab, or in the folder that BI100_LAB names. Without a lab, the group is empty."""

import json
import os
from pathlib import Path

file = Path(os.environ.get("BI100_LAB") or Path(__file__).resolve().parents[2] / ".lab") / "inventory.json"
hosts = json.loads(file.read_text())["inference"]["hosts"] if file.exists() else {}
print(json.dumps({"inference": {"hosts": list(hosts)}, "_meta": {"hostvars": hosts}}))
