---
- name: Take the node out of the balancer
  ansible.builtin.import_tasks: drain.yml
  when: bi100_balancer_state == 'drained'
  tags: [bi100_balancer]

- name: Put the node back
  ansible.builtin.import_tasks: return.yml
  when: bi100_balancer_state == 'returned'
  tags: [bi100_balancer]
