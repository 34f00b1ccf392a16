minor_changes:
  - The plan and ``patch.yml`` show the state of each patch. A satisfied patch is no longer listed as added.
