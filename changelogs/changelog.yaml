---
ancestor: null
releases:
  0.1.0:
    changes:
      release_summary: The first release.
    fragments:
      - first.yml
    release_date: '2026-12-25'
  0.2.0:
    changes:
      bugfixes:
        - A drain no longer fails for want of Docker or podman on the balancer's host,
          where ``bi100_container`` is set.
      known_issues:
        - ansible-core 2.20 and later refuse a node with Python 3.8, which Ubuntu
          20.04 has. Use ansible-core 2.19, or set ``ansible_python_interpreter``
          to a newer Python on the node.
      minor_changes:
        - The Python code under ``plugins/module_utils`` and ``plugins/plugin_utils``
          has moved into private packages. ``docs/installing.md`` lists what is public.
        - The module ``bi100.fleet.haproxy`` is now ``bi100.fleet.balancer``. The
          old name still works.
      release_summary: Playbooks, settings and patches written for 0.1.0 keep working,
        and the state and reports that it stored open as they are.
    fragments:
      - balancer.yml
      - packages.yml
    release_date: '2026-12-26'
