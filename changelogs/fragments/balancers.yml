breaking_changes:
  - >-
    With nginx 1.27.4 or later, the plan is refused until ``keepalive_min_timeout`` is set, since each reload would lose
    requests of keep-alive clients. Add ``keepalive_min_timeout 75s;`` to the ``http`` block, and reload nginx.
  - >-
    The plan is refused if nginx reaches a node past any upstream, as with ``proxy_pass http://10.0.0.11:8000``, or by a
    host name that stands for other machines too. Give each such address a ``server`` line in an ``upstream`` block.
  - >-
    A node leaves every nginx ``server`` line and every HAProxy server that has its address and port, whatever file,
    upstream or backend that is in. ``bi100_nginx_upstream`` and ``bi100_haproxy_backend`` now only say where to find the
    node. All of nginx's configuration must be readable, and each file with a line of the node writable.
minor_changes:
  - nginx is reloaded once to drain a wave and once to return it, and no longer for each node.
  - The plan says that a node without a balancer refuses requests, and that an nginx before 1.27.4 may lose some.
bugfixes:
  - A drain waits for the clients that ``keepalive_min_timeout`` keeps on nginx's old workers.
  - A full disk no longer truncates a hard-linked file of nginx, and a bind-mounted file can be drained.
