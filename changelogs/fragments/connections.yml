breaking_changes:
  - The default patches for vLLM 0.6.3 now include ``end_connections``, so the next ``site.yml`` restarts each such node. A
    ``bi100_patches`` that lists patches by name gets it only if you add it.
  - A drain now waits for each connection that a client keeps, where it used to stop the server between two of its
    requests. Behind a balancer that passes on TCP, a server from before this release can't end such a connection, so its
    drain may halt at ``bi100_drain_timeout``. Roll it once at a quiet time, or with ``bi100_drain_policy=cut``.
bugfixes:
  - A draining server ends each connection after its answer, so clients that keep their connections, such as OpenAI's, lose
    no request when a pod stops, and no longer hold up a drain in HAProxy's TCP mode. Bake your images again to get this.
  - A drain no longer overlooks every connection once it has lasted five minutes.
