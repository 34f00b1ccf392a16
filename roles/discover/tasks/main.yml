---
- name: Look for servers # noqa: ignore-errors
  bi100.fleet.discover_info:
  ignore_errors: true # the inventory names a host that can't be read
  ignore_unreachable: true

- name: Write the inventory # noqa: run-once[task]
  bi100.fleet.discover:
  run_once: true
