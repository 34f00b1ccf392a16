major_changes:
  - With ``bi100_capture_script``, ``capture.yml`` runs a team's patch script on a throwaway copy of a node, and writes patches and wheels for what it changes.
minor_changes:
  - The plan and ``patch.yml`` show the state of each patch. A satisfied patch is no longer listed as added.
  - A release can bring several wheels, of any package. Put them in a folder of ``bi100_patch_dirs``, and they revert with it.
breaking_changes:
  - A ``.whl`` file that lies directly in a folder of ``bi100_patch_dirs`` is now installed. Move away any that you only keep there.
