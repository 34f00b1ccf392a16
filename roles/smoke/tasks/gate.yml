---
- name: Send the requests of the gate, and judge the answers
  bi100.fleet._cycle:
    call: gate
  register: __bi100_gate

- name: Replay a sample of bi100_workload on the canary
  bi100.fleet._measure:
    call: gate
  when: __bi100_gate.replays

- name: Run bi100_gate_tasks
  ansible.builtin.include_tasks: site_checks.yml
  when: bi100_gate_tasks | default('') is truthy and __bi100_gate.full_gate

- name: Give the canary its first share of the traffic
  ansible.builtin.include_tasks: first_share.yml
  when:
    - __bi100_wave.soak | default(0) > 0
    - bi100_canary_weights | default([]) is truthy
    - not __bi100_gate.recovers
