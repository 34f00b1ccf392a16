minor_changes:
  - Each role that works alone has its name as a tag, such as ``bi100_probe``. The patch roles share ``bi100_patches``.
  - Without arguments, ``scripts/test`` runs only the linters, the quick tests, the kernels and one rollout, and starts
    nothing that needs root. Give ``--all`` for the whole suite.
