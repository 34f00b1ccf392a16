---
ancestor: null
releases:
  0.1.0:
    changes:
      release_summary: The first release.
    fragments:
      - first.yml
    release_date: '2026-12-25'
  0.2.0:
    changes:
      breaking_changes:
        - A folder in ``bi100_patch_dirs`` that has become empty is refused where
          a node would lose patches. Take it out of the list.
        - An install that bears the collection's stamp is refused where ``bi100_state_dir``
          has no record of it, and so is a state folder that has lost its ``manifest.json``.
          The message names the ways out.
        - The default of ``bi100_env`` gains ``VLLM_RPC_TIMEOUT``, so the next rollout
          restarts the servers that use that default.
      bugfixes:
        - A drain no longer fails for want of Docker or podman on the balancer's host,
          where ``bi100_container`` is set.
        - A hunk whose context occurs twice now goes where its ``@@`` line says, and
          an edit counts as done only at its own place or to the same effect. A site's
          patch that was misplaced or skipped changes files at the next run. ``plan.yml``
          shows which.
        - On the vendor's build, a request with ``n=2`` or a swap no longer kills
          the engine.
        - With chunked prefill, a stream's ``completion_tokens`` no longer counts
          the prompt.
        - With two or more ranks on the vendor's build, a prompt longer than one chunk
          no longer hangs.
      known_issues:
        - ansible-core 2.20 and later refuse a node with Python 3.8, which Ubuntu
          20.04 has. Use ansible-core 2.19, or set ``ansible_python_interpreter``
          to a newer Python on the node.
      major_changes:
        - A site's own ``forward_prefix`` is no longer dropped. It is kept whole as
          the kernel ``site``, serves until a probe has run, and then competes.
        - An upgraded node now passes a gate of about 40 requests in place of four,
          and the canary one past ``bi100_decode_limit``. A release that answers differently
          on purpose needs ``-e bi100_accept_answers=true``, and one that decodes
          more than twice as slowly needs a higher ``bi100_token_time_ratio``.
        - The new default patch ``long_decode`` sends decode steps above ``bi100_decode_limit``
          (32,768 tokens) away from the vendor's kernel. A site's own long decode
          is kept as the kernel ``decode_site``, and serves unless one of ours is
          faster.
        - The new kernels ``half`` and ``decode_half`` use only 16-bit matrix products,
          and a BI-V100 probes and uses them by default.
      minor_changes:
        - A drain moves sticky clients to other nodes. If HAProxy also has ``on-marked-down
          shutdown-sessions``, in a configuration that can't be read on ``bi100_haproxy_host``,
          set ``bi100_haproxy_sticky`` to ``wait``.
        - A lock that was taken before the controller's reboot, or in another container,
          needs ``bi100_unlock``.
        - A node that doesn't answer as before after a rollback is ``failed``, and
          stays drained.
        - A patch may hold 1 GiB of files. Those of a patch above 1 MiB travel only
          to the nodes that lack them. Earlier releases can't read the state of a
          node that this one has patched.
        - A roll from the site's own container to an image is refused where it would
          lose variables, limits, aliases or mounts, unless ``bi100_container_drop``
          names them, and where Compose owns the container.
        - If you have set ``bi100_prefill_kernels``, add ``half`` and ``site`` to
          it, or they won't compete.
        - New model files at the same path restart the node, and the audit reports
          them as ``model_changed``.
        - Our systemd drop-in is now ``zz-bi100.conf``, so its command wins over an
          ``override.conf``.
        - The Python code under ``plugins/module_utils`` and ``plugins/plugin_utils``
          has moved into private packages. ``docs/installing.md`` lists what is public.
        - The default patches now include ``empty_logits``, ``block_ops`` and ``stream_usage``,
          so the next ``site.yml`` restarts each node that lacks one of these fixes.
          A ``bi100_patches`` that lists patches one by one must add them.
        - The module ``bi100.fleet.haproxy`` is now ``bi100.fleet.balancer``. The
          old name still works.
        - The plan refuses a command that can't work, which used to fail at the canary.
          ``docs/servers.md`` lists the cases.
        - The plan refuses a drain hook without a return hook, a hook that can't be
          loaded, and ``bi100_waves`` that differ between hosts.
        - The playbook ``benchmark`` times the kernels on one node's own card.
        - The probe times the server's own chunk size and length, so every node probes
          afresh at its next rollout.
        - The setting ``bi100_custom_ipc``, off by default, gives the service ``ENABLE_CUSTOM_IPC=1``.
        - The tables and the JSON of ``benchmarks/prefill.py`` have new shapes and
          columns, and include decode.
        - With HAProxy, ``bi100_soak`` rolls back a canary that fails more live requests
          than the old release, or is much slower.
        - With ``bi100_prefill_fallback=site``, a site's function that reaches Triton
          or fused attention now needs ``bi100_probe_risky_kernels`` on a BI-V100.
        - '``audit.yml`` reports a node whose settings name a server that doesn''t
          run. Set ``bi100_service_manager`` to ``none`` on nodes that are only patched.'
        - '``bi100_container_options`` keeps ``--ipc=host`` unless it has ``--ipc``
          or ``--shm-size``. A container that lacked it is created again.'
        - '``bi100_logprob_tolerance`` now limits the mean difference of two answers,
          and is doubled for bfloat16, for an fp8 cache and between two precisions.'
        - '``bi100_min_serving`` holds for the group on which it is set, and a percentage
          is of that whole group. Nodes outside ``--limit`` count where they serve;
          without HAProxy the run connects to them to ask.'
        - '``rollback.yml`` undoes only the last rollout that changed something. Where
          earlier rollouts left no id and the nodes'' states don''t fit one of them,
          it refuses and names the choices.'
        - '``scripts/lab up --tree DIR`` serves a copy of a node''s own vLLM. The
          default lab has more of the vendor''s faults, and a lab that is already
          up must be taken down and made again.'
        - vLLM itself now reads the server's command, so ``--config`` files, abbreviated
          flags and wrapper scripts work. Editing such a file restarts the node. A
          wrapper may be run twice in one rollout.
      release_summary: Playbooks, settings and patches written for 0.1.0 keep working,
        and the state and reports that it stored open as they are.
    fragments:
      - attention-kernels.yml
      - balancer.yml
      - gate.yml
      - packages.yml
      - patching.yml
      - rollouts.yml
      - servers.yml
      - vendor-build.yml
    release_date: '2026-12-26'
