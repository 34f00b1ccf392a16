bugfixes:
  - Bundles, failures and reports no longer hold clients' prompts, token ids or answers from a server's log. A log that leaves its
    node keeps its start-up, its tracebacks and each request's id. Bundles and reports that you already have may hold prompts.
  - A secret in a mapping that was given as ``-e name=value`` no longer shows in reports and suggested commands. If you gave one
    so, delete those reports and replace the secret.
  - A value from a vault is masked under any name in the server's environment and commands.
  - Tokens in addresses, headers, connection strings and JSON are masked, and ``discover.yml`` writes references for them. Look
    for such values in an inventory that it wrote earlier.
  - A suggested command that lacks a secret variable of its run now stops, and names a file for it. It used to run without the variable.
