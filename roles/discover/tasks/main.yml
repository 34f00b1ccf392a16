---
- name: Look for servers # noqa: ignore-errors
  tags: [bi100_discover]
  bi100.fleet.discover_info:
  ignore_errors: true # the inventory names a host that can't be read
  ignore_unreachable: true

- name: Write the inventory # noqa: run-once[task]
  tags: [bi100_discover]
  bi100.fleet.discover:
  run_once: true
