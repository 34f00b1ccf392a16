---
argument_specs:
  main:
    short_description: Write an inventory of the vLLM and SGLang servers that run
    description: Looks at every host of the play without changing it, and writes C(hosts.yml) on the controller.
    options:
      bi100_discover_dir:
        type: path
        default: discovered
        description: A folder on the controller for C(hosts.yml). A relative one starts at the current directory.
