---
- name: The patches are there, and leave no trace
  hosts: inference
  gather_facts: false
  vars:
    compare: [diff, --recursive, --brief, --exclude=__pycache__, "{{ lab_folder }}/found", "{{ lab_site }}"]
  tasks:
    - name: The install has changed
      ansible.builtin.command:
        argv: "{{ compare }}"
      changed_when: false
      register: patched
      failed_when: "'paged_attn.py differ' not in patched.stdout"

    - name: Remove the patches
      ansible.builtin.import_role:
        name: bi100.fleet.patches
      vars:
        bi100_patch_state: absent

    - name: The install is as it was found, byte for byte
      ansible.builtin.command:
        argv: "{{ compare }}"
      changed_when: false
