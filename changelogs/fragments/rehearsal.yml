minor_changes:
  - "``scripts/lab up`` takes a site's own command after ``--``, and ``--no-start``. Such a node has vLLM's default front end and guided decoding, and serves models with recurrent state."
bugfixes:
  - A lab node gets its own copy of any package that a patch names. Before, the patch aimed at the checkout's ``.venv``.
