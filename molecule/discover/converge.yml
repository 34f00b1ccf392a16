---
- name: Use the role alone
  hosts: inference
  gather_facts: false
  roles:
    - role: bi100.fleet.discover
      vars:
        bi100_discover_dir: "{{ lab_folder }}/discovered"
