---
- name: Bring the server to its state
  tags: [bi100_service]
  bi100.fleet.service:
    state: "{{ bi100_service_state }}"
