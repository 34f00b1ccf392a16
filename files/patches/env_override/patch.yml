format: 1
description: Set the environment that CoreX needs, and start the other shims, at the top of `import vllm`
family: corex_compat
package: vllm
versions: "==0.6.3"
files:
  - src: bi100_compat.py
    dest: vllm/bi100_compat/__init__.py
  - src: guards.py
    dest: vllm/bi100_compat/guards.py
  - src: settings.py.j2
    dest: vllm/bi100_compat/settings.py
  - src: env_override.py
    dest: vllm/env_override.py
    keep_existing: true
edits:
  # A site's own import stays as it is, in whatever words and in whatever `try`.
  - file: vllm/__init__.py
    prepend: import vllm.env_override
    unless: {text: env_override}
  # This lands above it: a site's env_override.py doesn't start the shims, and may import what they mend.
  - file: vllm/__init__.py
    prepend: import vllm.bi100_compat
environment:
  - when: bi100_custom_ipc
    set: {ENABLE_CUSTOM_IPC: "1"}
