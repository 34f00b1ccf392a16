---
minor_changes:
  - A plan says in words what changes for each group of alike nodes, and its JSON has ``plan.settings``. ``bi100_plan`` holds a rollout to a reviewed plan.
  - A long step shows a line at least every 15 seconds. The callback ``bi100.fleet.brief`` shows only those, the plan and the table.
  - The playbooks ``restart``, ``maintenance`` and ``uninstall``, and the settings ``bi100_notify_url`` and ``bi100_keep_reports``.
  - The page gives each trouble its next step as a command, is kept current during a run, and can be read on a phone.
  - A baked image carries the program ``bi100``, which probes and gates its own server.
  - The playbook ``kubernetes`` rolls a Deployment through the gate, or writes the change as a patch for Kustomize.
bugfixes:
  - A file is no longer called a hand edit because its package's ``RECORD`` gives the hash in hexadecimal, as Debian's packages do.
