"""What must happen before vLLM imports anything else."""

import vllm.bi100_compat  # noqa: F401
