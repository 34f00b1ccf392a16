---
namespace: bi100
name: fleet
version: 0.2.0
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
repository: https://git.example.org/bi100/fleet # a placeholder; see CONTRIBUTING.md
dependencies: {}
build_ignore:
  - .*
  - "*.tar.gz"
  - "*/__pycache__"
  - ansible.cfg
  - benchmarks
  - changelogs/.plugin-cache.yaml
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
