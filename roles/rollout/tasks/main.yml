---
- name: Plan
  ansible.builtin.import_tasks: plan.yml

- name: Upgrade a node that needs it
  when: __bi100_plan.plan.pending | default(false) and not ansible_check_mode
  block:
    - name: Take the rollout lock
      bi100.fleet._cycle:
        call: lock

    - name: Upgrade
      ansible.builtin.import_tasks: upgrade.yml

- name: Finish
  ansible.builtin.import_tasks: finish.yml
