---
- name: The inventory describes the server that was started by hand
  hosts: inference
  gather_facts: false
  tasks:
    - name: Read it as Ansible does
      ansible.builtin.command:
        argv: [ansible-inventory, --inventory, "{{ lab_folder }}/discovered/hosts.yml", --host, node1]
      changed_when: false
      register: written

    - name: It has the server's command, folder and environment
      ansible.builtin.assert:
        that:
          - found.bi100_service_port == lab_port
          - lab_command | difference(found.bi100_service_command) == [lab_port | string] # which is a template there
          - found.bi100_service_dir == lab_folder ~ '/home'
          - found.bi100_env.PYTHONPATH == lab_site
      vars:
        found: "{{ written.stdout | from_json }}"
