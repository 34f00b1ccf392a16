---
breaking_changes:
  - The default of ``bi100_env`` gains ``VLLM_RPC_TIMEOUT``, so the next rollout restarts the servers that use that default.
  - An install that bears the collection's stamp is refused where ``bi100_state_dir`` has no record of it, and so is a state
    folder that has lost its ``manifest.json``. The message names the ways out.
  - A folder in ``bi100_patch_dirs`` that has become empty is refused where a node would lose patches. Take it out of the list.
bugfixes:
  - A hunk whose context occurs twice now goes where its ``@@`` line says, and an edit counts as done only at its own place or
    to the same effect. A site's patch that was misplaced or skipped changes files at the next run. ``plan.yml`` shows which.
minor_changes:
  - A patch may hold 1 GiB of files. Those of a patch above 1 MiB travel only to the nodes that lack them. Earlier releases
    can't read the state of a node that this one has patched.
