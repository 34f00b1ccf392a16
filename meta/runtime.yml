---
requires_ansible: ">=2.19.0"
plugin_routing:
  modules:
    idle:
      action_plugin: bi100.fleet.node
    service:
      action_plugin: bi100.fleet.node
    smoke:
      action_plugin: bi100.fleet.node
