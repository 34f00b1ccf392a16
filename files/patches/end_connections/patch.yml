format: 1
description: Have a draining server end each connection after its answer
family: corex_compat
package: vllm
versions: "==0.6.3"
applies_if:
  file: vllm/entrypoints/launcher.py
  in: serve_http
  parameter: app
files:
  - src: bi100_connections.py
    dest: vllm/bi100_connections.py
edits:
  - file: vllm/entrypoints/launcher.py
    append: from vllm.bi100_connections import EndConnections
  - file: vllm/entrypoints/launcher.py
    in: serve_http
    prepend: app.add_middleware(EndConnections)
