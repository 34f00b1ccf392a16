---
- name: Bake a patched image
  hosts: inference
  serial: "{{ query('bi100.fleet._schedule', 'whole_fleet') }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Bake
      bi100.fleet.bake:
      register: __bi100_baked

    - name: Say what there is now
      ansible.builtin.debug:
        msg: "{{ __bi100_baked.msg }}"
      when: __bi100_baked is not skipped
