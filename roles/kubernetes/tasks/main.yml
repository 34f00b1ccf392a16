---
- name: Roll and report
  tags: [bi100_kubernetes]
  block:
    - name: Roll the Deployment, or write its patch
      bi100.fleet.kubernetes:
      register: __bi100_kubernetes
      vars:
        __bi100_reported: true

  always:
    - name: Write the report
      bi100.fleet.report:
      when: __bi100_kubernetes.pods is defined

- name: Say where the patch is
  ansible.builtin.debug:
    msg: "{{ __bi100_kubernetes.msg }}"
  when: __bi100_kubernetes.pods is not defined
  tags: [bi100_kubernetes]
