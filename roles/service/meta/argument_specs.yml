---
argument_specs:
  main:
    short_description: Start, stop or restart the inference server
    description: Restarts the server only when the generation or the settings that it runs differ from the wanted ones.
    options:
      bi100_service_state:
        type: str
        choices: [started, stopped, restarted]
        default: started
        description: What the role does when it is used alone.
      bi100_service_manager:
        type: str
        choices: [process, systemd, systemd_drop_in, commands, container, none]
        default: process
        description: >-
          C(process) runs a plain process group. C(systemd) writes a unit. C(systemd_drop_in) adds to your own unit.
          C(commands) calls your own start and stop commands. C(container) stops and starts
          C(bi100_container), which is also the default where the server is that container's own command. C(none) is for
          a node without a server.
      bi100_service_command:
        type: raw
        description: >-
          The server's command, as a list, or as a string that is split as a shell would, but never given to one.
          Optional with C(systemd_drop_in) and C(commands).
      bi100_service_env:
        type: dict
        default: {}
        description: Variables to add to C(bi100_env).
      bi100_service_dir:
        type: str
        default: /
        description: The server's working directory.
      bi100_service_user:
        type: str
        description: The server's user, by default the one that Ansible runs as. Another needs C(become).
      bi100_service_port:
        type: int
        description: The server's port, by default that of C(--port) in the command, else 8000.
      bi100_service_address:
        type: str
        default: 127.0.0.1
        description: The address at which the node reaches its own server.
      bi100_tls_ca:
        type: path
        description: A PEM file on the controller, with the authorities that sign the servers' certificates. Servers with TLS need it.
      bi100_tls_name:
        type: str
        description: A name or an address that the node's certificate must be valid for. By default any that those authorities signed will do.
      bi100_service_take_over:
        type: bool
        default: false
        description: Allow stopping a server that someone started by hand on that port.
      bi100_service_unit:
        type: str
        default: bi100-vllm
        description: The systemd unit's name. Two servers on one host need two names.
      bi100_service_start_command:
        type: raw
        description: With C(commands), starts the server in the background and returns. It gets the service's environment.
      bi100_service_stop_command:
        type: raw
        description: With C(commands), stops the server.
      bi100_service_log:
        type: str
        description: The file that your own commands or unit send the server's output to.
      bi100_api_key:
        type: str
        description: The server's API key. A server that answers without it doesn't pass the gate. It is never shown.
      bi100_load_timeout:
        type: float
        default: 900
        description: Seconds for the server to load its model and answer C(/health).
      bi100_stop_timeout:
        type: float
        default: 60
        description: Seconds between asking the server to stop and killing it.
      bi100_container:
        type: str
        description: >-
          The name of the server's container on this host. The container's own environment then takes the place of
          C(bi100_env), and its own user and working directory are the defaults.
      bi100_container_engine:
        type: raw
        description: C(docker) or C(podman), with any path and options of the client. By default, the one that is installed.
      bi100_container_image:
        type: str
        description: >-
          Run C(bi100_container) from this image, which must be on the host. Without it, the container is your own
          and is patched in place.
      bi100_container_cards:
        type: str
        choices: [privileged, runtime, cdi, none]
        default: privileged
        description: >-
          How a container from C(bi100_container_image) gets its cards. C(privileged) also mounts C(/dev), C(runtime) uses
          the runtime C(iluvatar), and C(cdi) the devices C(iluvatar.com/gpu).
      bi100_container_card_ids:
        type: list
        elements: str
        default: [all]
        description: The cards to pass with C(runtime) or C(cdi).
      bi100_container_volumes:
        type: list
        elements: str
        default: []
        description: Mounts for a container from C(bi100_container_image), each as for C(--volume).
      bi100_container_network:
        type: str
        default: host
        description: The network of a container from C(bi100_container_image).
      bi100_container_ports:
        type: list
        elements: str
        default: []
        description: On a network other than C(host), each as for C(--publish). By default the server's, as C(bi100_service_port).
      bi100_container_drop:
        description: >-
          Where a container from C(bi100_container_image) may be more open than the one that it replaces, or lose something
          of it. Give each as the plan's refusal names it, such as C(HF_HOME), C(network) for C(--network), or a mount's path.
        type: list
        elements: str
        default: []
      bi100_container_options:
        type: raw
        default: [--ipc=host]
        description: >-
          More options for creating a container from C(bi100_container_image). The probe's container gets them too.
          C(--ipc=host) is added unless they have C(--ipc) or C(--shm-size).
