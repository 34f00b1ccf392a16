minor_changes:
  - >-
    ``scripts/lab up`` takes a site's own command after ``--``, and ``--no-start``. Such a node has vLLM's default front
    end and guided decoding, and serves models with recurrent state.
bugfixes:
  - >-
    A lab node gets its own copy of any package that a patch names. Before, the patch aimed at the checkout's ``.venv``.
  - >-
    The gate goes by the faults that a server's files have, and not by whether our patches are there. A server that was
    patched by hand now gives long prompts and chat to the first baseline, and is asked again after
    ``bi100_rollback_to=0``.
