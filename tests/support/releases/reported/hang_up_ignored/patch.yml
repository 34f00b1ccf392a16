# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/9428
description: the engine goes on with a request whose client has hung up (with the default front end)
package: vllm
edits:
  - file: vllm/engine/multiprocessing/engine.py
    in: MQLLMEngine._handle_abort_request
    prepend: return
