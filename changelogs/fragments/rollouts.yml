---
minor_changes:
  - "``rollback.yml`` undoes only the last rollout that changed something. Where earlier rollouts left no id and the nodes' states don't fit one of them, it refuses and names the choices."
  - "``bi100_min_serving`` holds for the group on which it is set, and a percentage is of that whole group. Nodes outside ``--limit`` count where they serve; without HAProxy the run connects to them to ask."
  - "The plan refuses a drain hook without a return hook, a hook that can't be loaded, and ``bi100_waves`` that differ between hosts."
  - "A drain moves sticky clients to other nodes. If HAProxy also has ``on-marked-down shutdown-sessions``, in a configuration that can't be read on ``bi100_haproxy_host``, set ``bi100_haproxy_sticky`` to ``wait``."
  - "A lock that was taken before the controller's reboot, or in another container, needs ``bi100_unlock``."
