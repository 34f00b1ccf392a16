---
# docs/reference.md lists every setting. The defaults of bi100_python and bi100_env fit CoreX 3.2.3.
ansible_python_interpreter: /usr/local/bin/python3

# A misspelt setting stops the run, where otherwise it would only be warned of.
bi100_strict: true

# The server: one for each host, on all four cards.
bi100_service_manager: systemd
bi100_service_command: >-
  /usr/local/bin/python3 -m vllm.entrypoints.openai.api_server
  --model /model --served-model-name llm --port 8000
  --tensor-parallel-size 4 --max-model-len 100000 --max-num-seqs 1
  --enable-chunked-prefill --max-num-batched-tokens 8192 --enable-prefix-caching
  --disable-frontend-multiprocessing

# The first rollout replaces servers that were started by hand. A rollback starts them again as they were.
bi100_service_take_over: true

# The server must turn away requests without it, and no output shows it.
bi100_api_key: "{{ vault_api_key }}"

# Every vLLM patch is applied by default. Add your own, such as a model overlay:
# bi100_patch_dirs: ["{{ inventory_dir }}/patches"]

# Triton and fused attention may wedge a BI-V100 until it is rebooted, so they aren't tried and the fallback serves.
# With this, the canary tries them on one card, and a hang there bars them on the other nodes.
# bi100_probe_risky_kernels: true

# haproxy.cfg needs `stats socket /run/haproxy/admin.sock mode 660 level admin` in its global section.
bi100_haproxy_host: lb-01
bi100_haproxy_socket: /run/haproxy/admin.sock
bi100_haproxy_backend: inference

# A canary that serves for five minutes, then two nodes at a time, with at least six always serving.
bi100_waves: ["1", "25%"]
bi100_soak: 300
bi100_min_serving: "75%"

# For bi100.fleet.audit from cron, where the controller runs node_exporter:
# bi100_metrics_file: /var/lib/prometheus/node-exporter/bi100.prom
