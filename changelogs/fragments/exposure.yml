breaking_changes:
  - >-
    A server must turn away a request without the API key wherever a key is set or the old server wanted one. The gate's
    new check ``api_key`` holds that, also after a rollback or a restart, and in a baked image. To remove a key, or to
    roll back to a release that had none, run once with ``-e bi100_allow_open=true``.
  - >-
    ``bi100_api_key`` now takes effect on SGLang, which used to stay open. An SGLang server with a key, also one from
    ``--api-key``, restarts once. Give its clients the key before you run ``site.yml``.
bugfixes:
  - >-
    A server that has both ``--api-key`` and ``VLLM_API_KEY`` keeps the key that it really wants through a rollback.
    Newer vLLM prefers the flag, so the plan refuses a ``bi100_api_key`` that a ``--config`` file or a list of keys would override.
