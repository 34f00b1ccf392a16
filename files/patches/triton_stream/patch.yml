format: 1
description: Give Triton 2.3.1 the get_cuda_stream that torch 2.1's inductor imports
family: corex_compat
package: vllm
versions: "==0.6.3"
requires: [env_override]
files:
  - src: triton_stream.py
    dest: vllm/bi100_compat/triton_stream.py
