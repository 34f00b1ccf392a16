minor_changes:
  - "``discover.yml`` adopts SGLang's servers as it does vLLM's."
  - The plan asks SGLang what its command means, so it refuses unknown flags, and finds a port that is given in a ``--config`` file.
  - "``scripts/lab up --engine`` serves vLLM 0.36.0 or SGLang 1.0.1 on the CPU."
bugfixes:
  - The plan and the audit notice new weights under SGLang, and the gate's tolerance follows its data type.
  - Reports no longer say that the prefill path is unknown on a node without ``prefill_dispatch``.
  - A server that is started with ``python -m vllm.scripts serve`` is recognised.
  - A process is no longer taken for an engine, and stopped, because a folder or an argument has the engine's name.
