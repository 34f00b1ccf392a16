---
- name: Serve real requests, and read which path ran
  bi100.fleet.smoke:
