---
- name: Bring the server to its state
  bi100.fleet.service:
    state: "{{ bi100_service_state }}"
