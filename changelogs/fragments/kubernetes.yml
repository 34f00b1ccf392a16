breaking_changes:
  - The playbook ``kubernetes`` refuses to change a Deployment that Argo CD, Flux or an operator manages, since that would
    bring the old image back with our command. Run it once with ``bi100_kubernetes_uninstall=true`` if it has changed
    such a Deployment, and then use ``bi100_kubernetes_patch_file``.
  - The playbook ``kubernetes`` halts before any change if old pods serve and none gives answers. To roll without
    comparing, set ``bi100_accept_answers``.
  - A Deployment whose strategy needs a spare card fails at once in a full cluster, with the strategy that would work.
    If the cluster adds nodes on demand, set ``bi100_kubernetes_schedule_timeout=600`` to wait as before.
  - A patch for Kustomize is refused wherever a rollout would be, as for the strategy ``Recreate``. Both refuse a
    ``maxUnavailable`` that lets all of several pods end at once. Set ``maxSurge`` to 0 and ``maxUnavailable`` to 1.
minor_changes:
  - With ``bi100_kubernetes_uninstall=true``, the playbook ``kubernetes`` takes its fields out of a Deployment. The plan
    says when that is needed.
bugfixes:
  - In a cluster without a spare card, a rollout is no longer sent back because a surge pod waits while others start.
  - A resumed rollout on Kubernetes asks an old pod again if its answers were too large for the annotation.
