format: 1
description: Build ixformer._C.infer, which SDK 0.6.0 calls, from what CoreX 3.2.3 has
family: corex_compat
package: vllm
versions: "==0.6.3"
requires: [env_override]
files:
  - src: ixformer_infer.py
    dest: vllm/bi100_compat/ixformer_infer.py
