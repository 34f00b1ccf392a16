---
- name: Serve real requests, and read which path ran
  tags: [bi100_smoke]
  bi100.fleet.smoke:
