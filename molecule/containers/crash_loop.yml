---
- name: Put the container into a crash loop
  hosts: inference
  gather_facts: false
  tasks:
    - name: Note what serves
      ansible.builtin.set_fact:
        bi100_rollback_to: "{{ (lookup('file', bi100_report_dir ~ '/latest.json') | from_json).nodes[inventory_hostname].generation }}"

    - name: Add a patch that breaks the server
      bi100.fleet.patches:
        settings:
          patch_dirs: ["{{ playbook_dir }}/patches"]

    - name: Restart the container
      ansible.builtin.command:
        argv: ["{{ bi100_container_engine }}", restart, -t, "1", site]
      changed_when: true

    - name: Wait until it has crashed twice
      ansible.builtin.command:
        argv: ["{{ bi100_container_engine }}", inspect, site]
      register: container
      until: (container.stdout | from_json)[0].RestartCount >= 2
      retries: 60
      delay: 1
      changed_when: false

- name: Roll back
  ansible.builtin.import_playbook: bi100.fleet.rollback

- name: A crash-looping container is rolled back
  hosts: inference
  gather_facts: false
  vars:
    node: "{{ (lookup('file', bi100_report_dir ~ '/latest.json') | from_json).nodes[inventory_hostname] }}"
  tasks:
    - name: Check the report
      ansible.builtin.assert:
        that:
          - node.outcome == 'rolled_back'
          - node.generation == bi100_rollback_to
          - node.prefill.path == 'fallback'
          - node.prefill.ranks[0].generation == bi100_rollback_to

    - name: Free the memory
      bi100.fleet.service:
        state: stopped
