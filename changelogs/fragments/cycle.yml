breaking_changes:
  - The module name ``bi100.fleet.haproxy`` is gone. Write ``bi100.fleet.balancer``, which takes the same options.
  - >-
    The modules ``progress``, ``rollout``, ``site_check``, ``soak`` and ``uninstall``, the lookup ``schedule``, and the
    option ``state`` of the module ``benchmark`` are gone or private, since they only worked inside the collection's own
    plays. Import the playbooks, or use the roles ``rollout`` and ``balancer``.
  - >-
    ``rollback.yml`` no longer guesses the last rollout of nodes that only release 0.1.0 has rolled. Name the release in
    ``bi100_rollback_to``; ``history.yml`` lists them.
  - >-
    The one answer that release 0.1.0 kept is no longer a baseline. The old server is asked before it stops, so have
    it running for the first rollout.
  - >-
    An empty value is refused for a setting that holds a run back, such as ``bi100_plan``, ``bi100_min_serving``,
    ``bi100_gate_tasks``, ``bi100_haproxy_socket`` or ``bi100_api_key``, and so is an empty ``--limit``. Leave the setting
    out, or set it to null.
  - >-
    Reports have ``schema`` 2, which adds ``code`` to each node and ``halted_code`` to the run. A program that checks for
    1 must accept 2. A failed task's result has ``code`` in place of ``kind``.
  - >-
    A node is refused if its files would change under another server that runs from the same install. Put both in one
    run, or take the other out for maintenance first.
  - >-
    Several files in a node's state folder have format 2. Older ones open as they are, but once this release has rolled a
    node, an earlier release of the collection refuses it. Upgrade the collection on every controller and in CI.
  - Tasks of this collection refuse ``async``, which they used to ignore. Remove it.
  - >-
    Every node keeps the fleet's list of hung kernels. To clear it, run ``-e bi100_probe_again=true`` on the whole
    fleet.
minor_changes:
  - A node costs 12 remote calls behind one balancer, where it cost 21.
  - A run needs nothing from the report folder to restore a soak's weights, or to know of a hung kernel.
  - A renamed host keeps its state, and no folder has to be moved.
bugfixes:
  - A node that fails on its last good release stays out, and isn't let in again through the lighter gate of a rollback.
  - A node that catches up after a maintenance goes back with that rollout.
  - A node that ends a run without a server, or that an earlier run left out, doesn't count towards the floor.
  - A node that can't be reached is taken for one in maintenance only if its balancer or its port bears that out.
  - A run that has lost its lock makes no further step, and sets no weight.
  - The advice after a run goes by the failure's code, and no longer by words in its message.
