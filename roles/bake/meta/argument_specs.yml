---
argument_specs:
  main:
    short_description: Turn a base image into a patched one
    description: Adds the selected patches to an image as one layer, offline and without a GPU, or writes a build context that does.
    options:
      bi100_bake_base:
        type: str
        description: The image to start from. For C(bi100_bake_tag), it must be on the host.
      bi100_bake_tag:
        type: str
        description: The patched image's name. Each host bakes its own.
      bi100_bake_context:
        type: path
        description: >-
          A folder on the controller for a build context, written from the first host's settings. It needs no engine
          and no host.
      bi100_bake_user:
        type: str
        description: >-
          For a build context, the base image's user if that isn't root. The build patches as root, and then returns to
          this user. It is found by itself where C(bi100_bake_tag) is set too.
