---
- name: Measure the kernels on one node's own card, on the release that it has
  ansible.builtin.import_playbook: site.yml
  vars:
    __bi100_job: benchmark
