format: 1
description: Set the toy's limit from the inventory
package: vllm
versions: ">=1.0,<2"
check: vllm.limit_check
stamp: vllm/stamp.json
files:
  - src: limit_check.py
    dest: vllm/limit_check.py
  - src: limit.py.j2
    dest: vllm/limit.py
edits:
  - file: vllm/core.py
    assigns: LIMIT
    replace: from vllm.limit import LIMIT
