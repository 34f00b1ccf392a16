---
- name: Take the node out for maintenance
  block:
    - name: Take the node out of the balancer
      ansible.builtin.import_role:
        name: bi100.fleet.balancer
        tasks_from: drain

    - name: Stop the server
      bi100.fleet.service:
        state: stopped

    - name: Note that the node is in maintenance
      bi100.fleet.progress:
        step: aside
  rescue:
    - name: Recover
      ansible.builtin.include_tasks: recover.yml
