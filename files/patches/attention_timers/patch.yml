format: 1
description: Time the cache write and both prefill calls of the XFormers backend
family: attention_timers
package: vllm
versions: "==0.6.3"
files:
  - src: bi100_profile.py
    dest: vllm/bi100_profile.py
    keep_existing: true
edits:
  # Changes nothing: refuses a site's module that has no bi100_timer, which would break the backend's import.
  - file: vllm/bi100_profile.py
    in: bi100_timer
    allow_parameters: [name]
    unless: {text: bi100_timer}
  - file: vllm/attention/backends/xformers.py
    append: from vllm.bi100_profile import bi100_timer
    unless: {in: XFormersImpl.forward, calls: bi100_timer}
  # A site's import in one branch of the method makes the name local, and unbound in the others.
  - file: vllm/attention/backends/xformers.py
    in: XFormersImpl.forward
    prepend: from vllm.bi100_profile import bi100_timer
    when: {in: XFormersImpl.forward, statement: from vllm.bi100_profile import bi100_timer}
  - file: vllm/attention/backends/xformers.py
    in: XFormersImpl.forward
    calls: PagedAttention.write_to_paged_cache
    every: true
    wrap: bi100_timer("xformers.kv_write")
    unless: {in: XFormersImpl.forward, text: xformers.kv_write}
  # The dense prefill is the release's call, or else the one in its place. With neither, the third refuses.
  - file: vllm/attention/backends/xformers.py
    in: XFormersImpl.forward
    calls: self._run_memory_efficient_xformers_forward
    every: true
    wrap: bi100_timer("xformers.dense_prefill")
    unless: {in: XFormersImpl.forward, text: xformers.dense_prefill}
    when: {in: XFormersImpl.forward, calls: self._run_memory_efficient_xformers_forward}
  - file: vllm/attention/backends/xformers.py
    in: XFormersImpl.forward
    calls: self._run_sdpa_fallback
    every: true
    wrap: bi100_timer("xformers.dense_prefill")
    unless: {in: XFormersImpl.forward, text: xformers.dense_prefill}
    when: {in: XFormersImpl.forward, calls: self._run_sdpa_fallback}
  - file: vllm/attention/backends/xformers.py
    in: XFormersImpl.forward
    calls: self._run_memory_efficient_xformers_forward
    every: true
    wrap: bi100_timer("xformers.dense_prefill")
    unless: {in: XFormersImpl.forward, text: xformers.dense_prefill}
  - file: vllm/attention/backends/xformers.py
    in: XFormersImpl.forward
    calls: PagedAttention.forward_prefix
    every: true
    wrap: bi100_timer("xformers.paged_prefill")
    unless: {in: XFormersImpl.forward, text: xformers.paged_prefill}
environment:
  - when: bi100_profile
    set: {BI100_PROFILE: "1"}
