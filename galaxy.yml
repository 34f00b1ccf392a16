---
namespace: bi100
name: fleet
version: 0.1.0
readme: README.md
authors:
  - The bi100.fleet maintainers
description: Patch vLLM on Iluvatar BI-V100 fleets, prove which prefill kernel serves, and roll out without dropping a request
license:
  - Apache-2.0
tags:
  - infrastructure
  - linux
  - vllm
  - gpu
repository: ""
dependencies: {}
build_ignore:
  - .*
  - "*.tar.gz"
  - "*/__pycache__"
  - ansible.cfg
  - benchmarks
  - collections
  - inventory/lab
  - lab
  - molecule
  - pyproject.toml
  - reports
  - requirements
  - scripts
  - site.yml
  - tests
