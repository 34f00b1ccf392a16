---
minor_changes:
  - "``bi100_haproxy_host`` and ``bi100_haproxy_socket`` take lists. A node leaves and returns on every instance, and the floor holds on each."
  - "nginx is a built-in balancer, turned on by ``bi100_nginx_upstream_file``."
  - "A balancer that puts a drained node back, as HAProxy does on a reload, is noticed, mended and reported."
  - "Servers may speak TLS. They are verified against ``bi100_tls_ca``, and against ``bi100_tls_name`` where that is set."
  - "The entry points of vLLM 0.35 and ``sglang serve`` are recognised, and so is SGLang's default port."
bugfixes:
  - "A drain soon after a reload of HAProxy waits for the requests that the old process still has open."
  - "A hung engine that goes on counting an abandoned request no longer holds up its own rollback."
  - "On newer vLLM, the chunk size is the server's own default, the cards are this machine's, and several API keys stay in the command."
