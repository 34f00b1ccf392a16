major_changes:
  - >-
    An upgraded node now passes a gate of about 35 requests in place of four, and the canary one past
    ``bi100_decode_limit``. A release that answers differently on purpose needs ``-e bi100_accept_answers=true``, and
    one that decodes more than twice as slowly needs a higher ``bi100_token_time_ratio``.
minor_changes:
  - New model files at the same path restart the node, and the audit reports them as ``model_changed``.
  - A node that doesn't answer as before after a rollback is ``failed``, and stays drained.
  - With HAProxy, ``bi100_soak`` rolls back a canary that fails more live requests than the old release, or is much slower.
  - >-
    ``bi100_logprob_tolerance`` now limits the mean difference of two answers, and is doubled for bfloat16, for an fp8
    cache and between two precisions.
