---
bugfixes:
  - Patches - On a node without vLLM, the refusal now says that its patches are the default, and to set ``bi100_patches``.
