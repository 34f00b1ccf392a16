minor_changes:
  - >-
    The default patches now include ``empty_logits``, ``block_ops`` and ``stream_usage``, so the next ``site.yml``
    restarts each node that lacks one of these fixes. A ``bi100_patches`` that lists patches one by one must add them.
  - The setting ``bi100_custom_ipc``, off by default, gives the service ``ENABLE_CUSTOM_IPC=1``.
  - >-
    ``scripts/lab up --tree DIR`` serves a copy of a node's own vLLM. The default lab has more of the vendor's faults,
    and a lab that is already up must be taken down and made again.
bugfixes:
  - With two or more ranks on the vendor's build, a prompt longer than one chunk no longer hangs.
  - On the vendor's build, a request with ``n=2`` or a swap no longer kills the engine.
  - With chunked prefill, a stream's ``completion_tokens`` no longer counts the prompt.
