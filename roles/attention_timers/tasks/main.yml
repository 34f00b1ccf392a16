---
- name: Apply the attention timers
  bi100.fleet.patches:
    family: attention_timers
