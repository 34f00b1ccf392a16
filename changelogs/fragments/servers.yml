---
minor_changes:
  - >-
    vLLM itself now reads the server's command, so ``--config`` files, abbreviated flags and wrapper scripts work. Editing
    such a file restarts the node. A wrapper may be run twice in one rollout.
  - The plan refuses a command that can't work, which used to fail at the canary. ``docs/servers.md`` lists the cases.
  - The playbook ``benchmark`` times the kernels on one node's own card.
  - >-
    A roll from the site's own container to an image is refused where it would lose variables, limits, aliases or mounts,
    unless ``bi100_container_drop`` names them, and where Compose owns the container.
  - >-
    ``bi100_container_options`` keeps ``--ipc=host`` unless it has ``--ipc`` or ``--shm-size``. A container that lacked
    it is created again.
  - Our systemd drop-in is now ``zz-bi100.conf``, so its command wins over an ``override.conf``.
  - >-
    ``audit.yml`` reports a node whose settings name a server that doesn't run. Set ``bi100_service_manager`` to ``none``
    on nodes that are only patched.
