---
argument_specs:
  main:
    short_description: Take a node out of its load balancer, and put it back as it was
    description: Drives HAProxy's admin socket or the site's own task files, and waits for the server's requests to end.
    options:
      bi100_balancer_state:
        type: str
        choices: [drained, returned]
        default: returned
        description: What the role does when it is used alone.
      bi100_haproxy_socket:
        type: str
        description: HAProxy's admin socket, as a path or as C(address:port). Setting it turns HAProxy on.
      bi100_haproxy_host:
        type: str
        default: localhost
        description: The inventory host on which that socket is opened.
      bi100_haproxy_backend:
        type: str
        description: The backend, by default each one that has the server.
      bi100_haproxy_server:
        type: str
        description: The node's name in HAProxy, by default its name in the inventory.
      bi100_haproxy_check_timeout:
        type: float
        default: 120
        description: Seconds in which HAProxy's own check must pass a new server. Otherwise it is rolled back.
      bi100_haproxy_sticky:
        type: str
        choices: [move, wait]
        default: move
        description: >-
          What a drain does when sticky clients keep coming. C(move) sends their next requests to other nodes.
          With C(on-marked-down shutdown-sessions) that would cut open requests, so it waits where it finds this option
          in HAProxy's configuration. Choose C(wait) if you use it and C(bi100_haproxy_host) can't read that.
      bi100_drain_tasks:
        type: path
        description: A task file that takes the node out of another balancer. It may run twice, and needs C(bi100_return_tasks).
      bi100_return_tasks:
        type: path
        description: A task file that puts the node back. It may run twice.
      bi100_drain_timeout:
        type: float
        default: 600
        description: Seconds to wait for the node's requests to end.
      bi100_drain_policy:
        type: str
        choices: [halt, cut]
        default: halt
        description: At that deadline, C(halt) returns the node untouched and stops the run; C(cut) goes on, and cuts what is open.
