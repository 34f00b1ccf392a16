---
requires_ansible: ">=2.19.0"
plugin_routing:
  action:
    haproxy:
      redirect: bi100.fleet.balancer
  modules:
    haproxy:
      redirect: bi100.fleet.balancer
