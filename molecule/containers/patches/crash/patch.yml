---
description: Make the server exit as it starts, while the plan and the probe still pass
package: vllm
edits:
  - file: vllm/__init__.py
    statement: from vllm.engine.arg_utils import AsyncEngineArgs, EngineArgs
    before: assert "--port" not in open("/proc/self/cmdline").read(), "broken on purpose"
