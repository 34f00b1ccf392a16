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
        - A drain soon after a reload of HAProxy waits for the requests that the old
          process still has open.
        - A file is no longer called a hand edit because its package's ``RECORD``
          gives the hash in hexadecimal, as Debian's packages do.
        - A hung engine that goes on counting an abandoned request no longer holds
          up its own rollback.
        - A hunk whose context occurs twice now goes where its ``@@`` line says, and
          an edit counts as done only at its own place or to the same effect. A site's
          patch that was misplaced or skipped changes files at the next run. ``plan.yml``
          shows which.
        - A starting server is no longer taken to have exited at the moment when its
          wrapper hands over to it, which rolled a good release back.
        - On newer vLLM, the chunk size is the server's own default, the cards are
          this machine's, and several API keys stay in the command.
        - On the vendor's build, a request with ``n=2`` or a swap no longer kills
          the engine.
        - The gate reads SGLang's answers to ``/detokenize``, and notices in the log
          that its scheduler has raised.
        - The light smoke no longer decodes past ``bi100_decode_limit`` on a vendor's
          build that lacks ``long_decode``, which it did with large chunks.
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
        - A baked image carries the program ``bi100``, which probes and gates its
          own server.
        - A balancer that puts a drained node back, as HAProxy does on a reload, is
          noticed, mended and reported.
        - A drain moves sticky clients to other nodes. If HAProxy also has ``on-marked-down
          shutdown-sessions``, in a configuration that can't be read on ``bi100_haproxy_host``,
          set ``bi100_haproxy_sticky`` to ``wait``.
        - A lock that was taken before the controller's reboot, or in another container,
          needs ``bi100_unlock``.
        - A long step shows a line at least every 15 seconds. The callback ``bi100.fleet.brief``
          shows only those, the plan and the table.
        - A node that doesn't answer as before after a rollback is ``failed``, and
          stays drained.
        - A patch may hold 1 GiB of files. Those of a patch above 1 MiB travel only
          to the nodes that lack them. Earlier releases can't read the state of a
          node that this one has patched.
        - A plan says in words what changes for each group of alike nodes, and its
          JSON has ``plan.settings``. ``bi100_plan`` holds a rollout to a reviewed
          plan.
        - A roll from the site's own container to an image is refused where it would
          lose variables, limits, aliases or mounts, unless ``bi100_container_drop``
          names them, and where Compose owns the container.
        - If you have set ``bi100_prefill_kernels``, add ``half`` and ``site`` to
          it, or they won't compete.
        - New model files at the same path restart the node, and the audit reports
          them as ``model_changed``.
        - Our systemd drop-in is now ``zz-bi100.conf``, so its command wins over an
          ``override.conf``.
        - Servers may speak TLS. They are verified against ``bi100_tls_ca``, and against
          ``bi100_tls_name`` where that is set.
        - The Python code under ``plugins/module_utils`` and ``plugins/plugin_utils``
          has moved into private packages. ``docs/installing.md`` lists what is public.
        - The default patches now include ``empty_logits``, ``block_ops`` and ``stream_usage``,
          so the next ``site.yml`` restarts each node that lacks one of these fixes.
          A ``bi100_patches`` that lists patches one by one must add them.
        - The entry points of vLLM 0.35 and ``sglang serve`` are recognised, and so
          is SGLang's default port.
        - The module ``bi100.fleet.haproxy`` is now ``bi100.fleet.balancer``. The
          old name still works.
        - The page gives each trouble its next step as a command, is kept current
          during a run, and can be read on a phone.
        - The plan refuses a command that can't work, which used to fail at the canary.
          ``docs/servers.md`` lists the cases.
        - The plan refuses a drain hook without a return hook, a hook that can't be
          loaded, and ``bi100_waves`` that differ between hosts.
        - The playbook ``benchmark`` times the kernels on one node's own card.
        - The playbook ``kubernetes`` rolls a Deployment through the gate, or writes
          the change as a patch for Kustomize.
        - The playbooks ``restart``, ``maintenance`` and ``uninstall``, and the settings
          ``bi100_notify_url`` and ``bi100_keep_reports``.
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
        - '``bi100_haproxy_host`` and ``bi100_haproxy_socket`` take lists. A node
          leaves and returns on every instance, and the floor holds on each.'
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
        - bi100_rollback_to also takes the id of the rollout that brought a release,
          so releases that differ only in flags can be told apart.
        - bundle.yml packs a node's logs, state, verdicts, versions and card listing
          into one archive, with secrets masked.
        - discover.yml writes an inventory of the vLLM servers that run on any hosts,
          with secrets as references to a vault, and names their hand edits.
        - history.yml shows the kept runs, and each node's releases with what they
          hold.
        - nginx is a built-in balancer, turned on by ``bi100_nginx_upstream_file``.
        - vLLM itself now reads the server's command, so ``--config`` files, abbreviated
          flags and wrapper scripts work. Editing such a file restarts the node. A
          wrapper may be run twice in one rollout.
      release_summary: Playbooks, settings and patches written for 0.1.0 keep working,
        and the state and reports that it stored open as they are.
    fragments:
      - adopt.yml
      - attention-kernels.yml
      - balancer.yml
      - day.yml
      - doors.yml
      - gate.yml
      - gate.yml
      - packages.yml
      - patching.yml
      - rollouts.yml
      - servers.yml
      - vendor-build.yml
    release_date: '2026-12-29'
