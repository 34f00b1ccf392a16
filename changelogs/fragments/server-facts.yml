---
minor_changes:
  - The gate holds a release to the old one's model names, context length, routes, metrics, KV capacity, prefix cache and
    throughput with several clients. A smaller length, batch or cache that the flags ask for is shown in the plan, and passes.
  - "``bi100_same_answers`` demands the old release's very tokens, also over a forced decode of 1,000, cold and cached."
  - "``-e bi100_accept=NAMES`` accepts the named differences from the old release for one run."
  - A gate prompt can demand the reasoning, a tool call's name and arguments, the finish reason and the status.
breaking_changes:
  - In ``bi100_gate_prompts``, ``contains`` and ``matches`` search only the answer. Where a prompt relied on text in the
    reasoning, move the demand under ``reasoning``.
  - The plan refuses a command that would lose a model's name, the tool parser or the reasoning parser. Where that is meant,
    run once with the ``-e bi100_accept=...`` that the refusal gives.
