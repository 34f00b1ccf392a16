---
argument_specs:
  main:
    short_description: Bring a node's files to its whole set of patches
    description: Applies or removes the selected patches in one transaction. It needs no GPU, server or torch.
    options:
      bi100_python:
        type: str
        default: /usr/local/bin/python3
        description: The engine's interpreter.
      bi100_env:
        type: dict
        default:
          PYTHONPATH: /usr/local/corex/lib64/python3/dist-packages
          LD_LIBRARY_PATH: /usr/local/corex/lib64:/usr/local/openmpi/lib
          PATH: /usr/local/corex/bin:/usr/local/openmpi/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
          VLLM_ATTENTION_BACKEND: XFORMERS
          VLLM_ENGINE_ITERATION_TIMEOUT_S: "3600"
          VLLM_RPC_TIMEOUT: "200000"
        description: >-
          The engine's environment. Nothing of the login's environment is passed on. To add to these defaults and keep
          them, use C(bi100_service_env). With vLLM's default front end, a step may take three times C(VLLM_RPC_TIMEOUT)
          milliseconds, and an engine process that was killed is noticed after that many. The other front end goes by
          C(VLLM_ENGINE_ITERATION_TIMEOUT_S).
      bi100_state_dir:
        type: str
        default: /var/lib/bi100
        description: Where the node keeps originals, generations, verdicts and evidence. Servers that share an install share it.
      bi100_patches:
        type: list
        elements: str
        description: Names of patches, or of the roles that own them. What they require comes along. By default, every vLLM patch.
      bi100_patch_state:
        type: str
        choices: [present, absent]
        default: present
        description: C(absent) removes the patches in C(bi100_patches), or all of them if that isn't set.
      bi100_patch_dirs:
        type: list
        elements: path
        default: []
        description: Folders on the controller with your own patches and wheels, which are all selected.
      bi100_force:
        type: bool
        default: false
        description: Replace managed files that were edited by hand, after saving them under C(hand-edits/) in the state folder.
      bi100_engine_wheel:
        type: path
        description: >-
          A wheel on the controller that replaces the installed version, in the same transaction as the patches. Its
          dependencies aren't installed. It stays until another wheel or a rollback replaces it. Wheels that should come
          and go with the patches, of any package, belong in C(bi100_patch_dirs).
      bi100_capture_name:
        type: str
        description: >-
          The name of the patch that C(capture.yml) writes. By default C(captured_) and the time. A script's patches have
          this name, by default the script's, followed by their package's.
      bi100_capture_script:
        type: path
        description: >-
          A patch script on the controller. C(capture.yml) runs it, with its folder, on a throwaway copy of the node as it
          was found, and writes patches for what it changes.
      bi100_capture_package:
        type: str
        default: vllm
        description: The package whose hand edits C(capture.yml) takes.
      bi100_capture_ignore:
        type: list
        elements: str
        default: ["*.orig", "*.rej", "*.bak", "*.swp", "*~"]
        description: Patterns of unmanaged files that C(capture.yml) leaves out, such as C(vllm/*.so).
