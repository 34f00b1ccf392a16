major_changes:
  - >-
    ``compare.yml`` measures one node's running release against the inventory's, on built-in prompts or on the site's own
    requests in ``bi100_workload``, and leaves the node as it was. It gives each difference an interval, shows where
    answers part, and with ``bi100_compare_require`` fits a CI job.
minor_changes:
  - Where ``bi100_workload`` is set, the canary's gate replays a sample of it and holds the new server to the old one.
