---
minor_changes:
  - discover.yml writes an inventory of the vLLM servers that run on any hosts, with secrets as references to a vault, and names their hand edits.
  - history.yml shows the kept runs, and each node's releases with what they hold.
  - bi100_rollback_to also takes the id of the rollout that brought a release, so releases that differ only in flags can be told apart.
  - bundle.yml packs a node's logs, state, verdicts, versions and card listing into one archive, with secrets masked.
