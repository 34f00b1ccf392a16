# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/2850
description: /metrics has no latency histograms
package: vllm
edits:
  - file: vllm/engine/metrics.py
    in: PrometheusStatLogger._log_histogram
    prepend: data = []
