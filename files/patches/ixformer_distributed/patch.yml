format: 1
description: Give ixformer.distributed a gather, send and recv where it lacks them
family: corex_compat
package: vllm
versions: "==0.6.3"
requires: [env_override]
files:
  - src: ixformer_distributed.py
    dest: vllm/bi100_compat/ixformer_distributed.py
