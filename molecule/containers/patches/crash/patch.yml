---
description: Make the server exit as it starts, while the probe still passes
package: vllm
edits:
  - file: vllm/__init__.py
    statement: from vllm.engine.arg_utils import AsyncEngineArgs, EngineArgs
    before: assert "--port" not in __import__("sys").argv, "broken on purpose"
