breaking_changes:
  - >-
    A server must turn away a request without the API key wherever a key is set or the old server wanted one. The gate's
    new check ``api_key`` holds that, also after a rollback or a restart, and in a baked image. To remove a key, or to
    roll back to a release that had none, run once with ``-e bi100_allow_open=true``.
  - >-
    ``bi100_api_key`` now takes effect on SGLang, which used to stay open. An SGLang server with a key, also one from
    ``--api-key``, restarts once. Give its clients the key before you run ``site.yml``.
  - >-
    The plan refuses a container from ``bi100_container_image`` that is more open than the one that it replaces, or loses
    anything of it, such as a user, a port on loopback, a dropped capability or a named volume. Earlier releases made such
    containers, so the inventory is also held against the container that was set aside then. Run ``plan.yml``, and add the
    settings that it names, or accept each difference in ``bi100_container_drop``.
bugfixes:
  - A rollback can return to a container of your own that has a read-only root.
  - >-
    A server that is started in a container gets ``VLLM_RPC_TIMEOUT`` and ``VLLM_ENGINE_ITERATION_TIMEOUT_S`` as ``bi100_env``
    has them, unless the container sets them. No server restarts for this.
  - >-
    A server that has both ``--api-key`` and ``VLLM_API_KEY`` keeps the key that it really wants through a rollback.
    Newer vLLM prefers the flag, so the plan refuses a ``bi100_api_key`` that a ``--config`` file or a list of keys would override.
