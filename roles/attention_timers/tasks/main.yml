---
- name: Apply the attention timers
  tags: [bi100_attention_timers, bi100_patches]
  bi100.fleet.patches:
    family: attention_timers
