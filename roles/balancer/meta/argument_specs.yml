---
argument_specs:
  main:
    short_description: Take a node out of its load balancer, and put it back as it was
    description: Drives HAProxy, nginx or your own task files, and waits for the server's requests to end.
    options:
      bi100_balancer_state:
        type: str
        choices: [drained, returned]
        default: returned
        description: What the role does when it is used alone.
      bi100_haproxy_socket:
        type: raw
        description: HAProxy's admin socket, as a path or as C(address:port), or a list of them. Setting it turns HAProxy on.
      bi100_haproxy_host:
        type: raw
        default: localhost
        description: The inventory host on which that socket is opened, or a list of them. Two lists go in pairs.
      bi100_haproxy_backend:
        type: str
        description: The backend in which to look for the server, by default each one. It leaves all that have its address.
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
      bi100_nginx_upstream_file:
        type: raw
        description: A file that has the node's C(server) line, or one for each nginx. Setting it turns nginx on.
      bi100_nginx_host:
        type: raw
        default: localhost
        description: The inventory host on which nginx runs, or a list of them. Two lists go in pairs.
      bi100_nginx_upstream:
        type: str
        description: The upstream in which to look for the server, by default each one in that file. It leaves all that have its address.
      bi100_nginx_server:
        type: str
        description: >-
          The address in the node's C(server) line, or only its host part if no other line has that. By default, the
          node's name in the inventory.
      bi100_nginx_command:
        type: str
        default: nginx
        description: The program, with the C(-c), C(-p) and C(-g) options that it was started with.
      bi100_nginx_timeout:
        type: float
        default: 60
        description: Seconds in which a reload must take effect, and in which nginx's host must reach a new server.
      bi100_drain_tasks:
        type: path
        description: A task file that takes the node out of another balancer. It may run twice, and needs C(bi100_return_tasks).
      bi100_return_tasks:
        type: path
        description: A task file that puts the node back. It may run twice.
      bi100_drain_timeout:
        type: float
        default: 600
        description: Seconds to wait for the node's requests to end, in each balancer.
      bi100_drain_policy:
        type: str
        choices: [halt, cut]
        default: halt
        description: At that deadline, C(halt) returns the node untouched and stops the run; C(cut) goes on, and cuts what is open.
