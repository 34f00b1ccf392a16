minor_changes:
  - The attention kernel that serves now stays, unless it is wrong or a rival is 1.25 times as fast when the two take turns
    in one probe. On a first rollout that is the site's own. Nodes that are set up alike follow one outcome, which
    ``contests.json`` in ``bi100_report_dir`` keeps. The plan says when a kernel may change, and the report when one did.
  - A site's own prefill now serves every class of shape or none, so that a prompt gets the same answer cold and cached.
  - The probe also tries large scores, a sink, a needle and outlier channels, and checks that a cached prompt gives the same bits.
  - The workers' evidence, and each rank in a report, has a ``cause`` and ``details`` beside its ``reason``.
bugfixes:
  - An upgrade that changes no kernel no longer moves prefill or decode to another one, and so no longer changes greedy answers.
  - A call that the dispatcher can't serve, such as one whose block table is too narrow, goes to the site's own function.
