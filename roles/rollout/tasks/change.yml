---
- name: Keep the node out for the stop
  ansible.builtin.import_role:
    name: bi100.fleet.balancer
    tasks_from: hold
  when: __bi100_node.restarts or __bi100_node.ends_stopped

- name: Stop the server ahead of the change
  bi100.fleet._cycle:
    call: stop
  when: __bi100_node.restarts and (__bi100_node.shares_an_install or __bi100_node.measures)

- name: Time the kernels
  bi100.fleet.benchmark:
    target: last_good
  when: __bi100_node.measures

- name: Stop, patch, probe and start
  bi100.fleet._cycle:
    call: change

- name: See whether it may serve
  when: not __bi100_node.ends_stopped
  block:
    - name: Keep it out for the gate
      ansible.builtin.import_role:
        name: bi100.fleet.balancer
        tasks_from: hold

    - name: Put the server through the gate
      ansible.builtin.import_role:
        name: bi100.fleet.smoke
        tasks_from: gate
