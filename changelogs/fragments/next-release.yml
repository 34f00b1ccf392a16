---
release_summary: >-
  This release compares two releases on your own requests, captures your patch script, and holds a new server to all
  that the old one did for clients. It opens the state and the reports of 0.2.0 as they are. The patches for vLLM 0.6.3
  have changed, so the next ``site.yml`` restarts every node that has them. Upgrade the collection on every controller
  and in CI, run ``plan.yml``, and look up each refusal under the breaking changes below. If you use baked images, bake
  them again.

major_changes:
  - >-
    Capturing - With ``bi100_capture_script``, ``capture.yml`` runs your patch script on a throwaway copy of a node, and
    writes patches and wheels for what it changes.
  - >-
    Comparing - ``compare.yml`` measures one node's running release against the inventory's, on built-in prompts or on
    your own requests in ``bi100_workload``, and leaves the node as it was. It gives each difference an interval, shows
    where answers part, and with ``bi100_compare_require`` fits a CI job.
  - >-
    Gate - The canary gets a survey of what clients send and what they get wrong, and must reply as the old release did.
    That covers the end of text, conversations, tools, structured output, penalties, images and a client that hangs up.
  - >-
    Gate - A release is held to the old one's model names, context length, routes, metrics, KV capacity, prefix cache
    and throughput with several clients. A smaller length, batch or cache that the flags ask for is shown in the plan,
    and passes.

breaking_changes:
  - >-
    API keys - A server must turn away a request without the key wherever one is set or the old server wanted one, also
    after a rollback or a restart, and in a baked image. To remove a key, or to roll back to a release that had none,
    run once with ``-e bi100_allow_open=true``.
  - >-
    API keys - ``bi100_api_key`` now takes effect on SGLang, which used to stay open. An SGLang server with a key, also
    one from ``--api-key``, restarts once. Give its clients the key before you run ``site.yml``.
  - >-
    Balancers - With nginx 1.27.4 or later, the plan is refused until ``keepalive_min_timeout`` is set, since each
    reload would lose requests of keep-alive clients. Add ``keepalive_min_timeout 75s;`` to the ``http`` block, and
    reload nginx.
  - >-
    Balancers - The plan is refused if nginx reaches a node without an upstream, as with ``proxy_pass
    http://10.0.0.11:8000``, or by a host name that stands for other machines too. Give each such address a ``server``
    line in an ``upstream`` block.
  - >-
    Balancers - A node leaves every nginx ``server`` line and every HAProxy server that has its address and port, in any
    file, upstream or backend. ``bi100_nginx_upstream`` and ``bi100_haproxy_backend`` now only say where to find the
    node. Make all of nginx's configuration readable, and each file with a line of the node writable.
  - >-
    Balancers - A drain waits for each connection that a client keeps. Behind a balancer that passes on TCP, a server
    that 0.2.0 patched can't end such a connection, so its drain may halt at ``bi100_drain_timeout``. Roll it once at a
    quiet time, or with ``-e bi100_drain_policy=cut``.
  - >-
    Containers - The plan refuses a container from ``bi100_container_image`` that is more open than the one that it
    replaces, or loses anything of it, such as a user, a port on loopback, a dropped capability or a named volume. 0.2.0
    made such containers, so the inventory is also compared with the container that was set aside then. Run
    ``plan.yml``, and add the settings that it names, or accept each difference in ``bi100_container_drop``.
  - >-
    Gate - A release that takes something from clients no longer rolls. The plan refuses a command that loses a model's
    name, the tool parser or the reasoning parser, and the gate fails a server that differs from the old one in its new
    checks. Where that is meant, run once with the ``-e bi100_accept=NAMES`` that the message gives.
  - >-
    Gate - In ``bi100_gate_prompts``, ``contains`` and ``matches`` search only the answer. Where a prompt relied on text
    in the reasoning, move the demand under ``reasoning``.
  - >-
    Kernels - ``fused`` and ``triton_release`` no longer compete by default, because their error can be tens of times
    that of ``safe``. Without them, a model with a sliding window or an fp8 cache is served by ``safe``. To keep them,
    set ``bi100_prefill_kernels`` to ``[safe, half, site, fused, triton_release, triton_paged]``.
  - >-
    Kernels - Every node keeps the fleet's list of hung kernels. To clear it, run ``site.yml -e bi100_probe_again=true``
    on the whole fleet.
  - >-
    Kubernetes - A Deployment that Argo CD, Flux or an operator manages is refused, since its owner would bring back the
    old image with the added command. If ``kubernetes.yml`` has changed such a Deployment, run it once with ``-e
    bi100_kubernetes_uninstall=true``, and then use ``bi100_kubernetes_patch_file``.
  - >-
    Kubernetes - The run halts before any change if old pods serve and none gives answers. To roll without comparing,
    add ``-e bi100_accept_answers=true``.
  - >-
    Kubernetes - A Deployment whose strategy needs a spare card fails at once in a full cluster, and the message gives a
    strategy that would work. If the cluster adds nodes on demand, set ``bi100_kubernetes_schedule_timeout=600`` to wait
    as before.
  - >-
    Kubernetes - A patch for Kustomize is refused wherever a rollout would be, as for the strategy ``Recreate``. Both
    refuse a ``maxUnavailable`` that lets all of several pods end at once. Set ``maxSurge`` to 0 and ``maxUnavailable``
    to 1.
  - >-
    Modules - The name ``bi100.fleet.haproxy`` is gone. Write ``bi100.fleet.balancer``, which takes the same options.
  - >-
    Modules - The modules ``progress``, ``rollout``, ``site_check``, ``soak`` and ``uninstall``, the lookup
    ``schedule``, and the option ``state`` of the module ``benchmark`` are gone or private, since they only worked
    inside the collection's own plays. Import the playbooks, or use the roles ``rollout`` and ``balancer``.
  - >-
    Modules - The collection's tasks refuse ``async``, which they used to ignore. Remove it.
  - >-
    Nodes last rolled by 0.1.0 - ``rollback.yml`` no longer guesses their last rollout. Name the release in
    ``bi100_rollback_to``; ``history.yml`` lists them. The one answer that they kept is no longer a baseline, so have
    their servers running for the next rollout, which asks them.
  - >-
    Patches - The default patches for vLLM 0.6.3 include ``end_connections``. If your ``bi100_patches`` lists patches by
    name, add it.
  - >-
    Patches - A ``.whl`` file that lies directly in a folder of ``bi100_patch_dirs`` is now installed. Move away any
    that you only keep there.
  - >-
    Reports - They have ``schema`` 2, which adds ``code`` to each node and ``halted_code`` to the run. A program that
    checks for 1 must accept 2. A failed task's result has ``code`` in place of ``kind``.
  - >-
    Rollouts - A node is refused if its files would change under another server that runs from the same install. Put
    both in one run, or take the other out for maintenance first.
  - >-
    Rollouts - Once this release has rolled a node, earlier releases of the collection refuse it, because its state has
    a newer format.
  - >-
    Settings - An empty value is refused for a setting that holds a run back, such as ``bi100_plan``,
    ``bi100_min_serving``, ``bi100_gate_tasks``, ``bi100_haproxy_socket`` or ``bi100_api_key``, and so is an empty
    ``--limit``. Leave the setting out, or set it to null.
  - >-
    Tests - Without arguments, ``scripts/test`` runs only the linters, the quick tests, the kernels and one rollout, and
    starts nothing that needs root. Give ``--all`` for the whole suite.

security_fixes:
  - >-
    Logs - Bundles, failures and reports no longer hold clients' prompts, token ids or answers from a server's log. A
    log that leaves its node keeps its start-up, its tracebacks and each request's id. Bundles and reports that you
    already have may hold prompts.
  - >-
    Logs - The body of a server's own error, such as one with status 500, is cut down like a line of its log before the
    gate or the smoke test quotes it. An engine may send the exception of one client's request to all others.
  - >-
    Secrets - A secret in a mapping that was given as ``-e name=value`` no longer shows in reports and suggested
    commands. If you gave one so, delete those reports and replace the secret.
  - >-
    Secrets - Tokens in addresses, headers, connection strings and JSON are masked, and ``discover.yml`` writes
    references for them. Look for such values in an inventory that it wrote earlier.
  - >-
    Secrets - A value from a vault is masked under any name in the server's environment and commands.
  - >-
    Secrets - One that a template in your own patch reads no longer shows in ``--diff`` or in the plan.

minor_changes:
  - >-
    Balancers - nginx is reloaded once to drain a wave and once to return it, and no longer for each node.
  - >-
    Benchmark - The table of ``benchmark.yml`` also gives each PyTorch kernel's bytes, its arithmetic, and an estimate
    of its least time on a BI-V100.
  - >-
    Gate - Where ``bi100_workload`` is set, the canary replays a sample of it, and must answer as the old server did.
  - >-
    Gate - ``bi100_same_answers`` demands exactly the old release's tokens, also over a forced decode of 1,000, cold and
    cached.
  - >-
    Gate - A prompt in ``bi100_gate_prompts`` can demand the reasoning, a tool call's name and arguments, the finish
    reason and the status.
  - >-
    Gate - A server that embeds, scores or classifies is judged by its numbers.
  - >-
    Gate - A request that killed or hung the old server isn't sent to the new one, and a server's death names every open
    request.
  - >-
    Kernels - The kernel that serves stays, unless it is wrong or a rival is 1.25 times as fast in the same probe. On a
    first rollout, your own kernel holds that place. Nodes that are set up alike follow one outcome, which
    ``contests.json`` in ``bi100_report_dir`` keeps. The plan says when a kernel may change, and the report when one
    did.
  - >-
    Kernels - The probe also tries large scores, a sink, a needle and outlier channels, and checks that a cached prompt
    gives the same bits.
  - >-
    Kernels - ``half`` multiplies keys once and not twice where attention is diffuse, which is faster over long
    contexts. It launches more operations, so a fast card takes longer over short ones.
  - >-
    Kubernetes - ``-e bi100_kubernetes_uninstall=true`` takes the collection's fields out of a Deployment. The plan says
    when that is needed.
  - >-
    Lab - ``scripts/lab up`` takes your own server's command after ``--``, and ``--no-start``. Such a node has vLLM's
    default front end and guided decoding, and serves models with recurrent state. ``--engine`` serves vLLM 0.36.0 or
    SGLang 1.0.1 on the CPU.
  - >-
    Manual - It is arranged by task, and has new pages of concepts and for troubleshooting. Some pages have other names;
    the README lists them all.
  - >-
    Patches - A release can bring several wheels, of any package. Put them in a folder of ``bi100_patch_dirs``, and they
    revert with it.
  - >-
    Plans - They show each patch's state, as ``patch.yml`` does, and each changed setting of a patch as old and new.
    They name the engine only if it changes, and no longer list a satisfied patch as added.
  - >-
    Plans - They say that a node without a balancer refuses requests, and that an nginx before 1.27.4 may lose some.
  - >-
    Reports - A failed run prints each cause once, followed by the table and the next step. A failed task prints its
    whole result only with ``-v``, and the reasons of checks that passed are only in the report.
  - >-
    Reports - The terminal and the first screen of the HTML report say what the gate didn't prove, and whether that is
    usual.
  - >-
    Reports - In the JSON, a check that wasn't judged has a ``gap``, a step that failed has ``failed``, and each rank
    has a ``cause`` and ``details`` beside its ``reason``, as the workers' evidence does.
  - >-
    Reports - In the HTML report, a node that you search for comes first and opens, commands have labels, and all nodes
    are printed.
  - >-
    Roles - Each role that works alone has its name as a tag, such as ``bi100_probe``. The patch roles share
    ``bi100_patches``.
  - >-
    Rollouts - A node costs 12 remote calls behind one balancer, where it cost 21.
  - >-
    Rollouts - A run needs nothing from the report folder to restore a soak's weights, or to know of a hung kernel.
  - >-
    Rollouts - A renamed host keeps its state, and no folder has to be moved.
  - >-
    SGLang - ``discover.yml`` adopts its servers as it does vLLM's. The plan asks SGLang what its command means, so it
    refuses unknown flags, and finds a port that is given in a ``--config`` file.

bugfixes:
  - A Kubernetes rollback that times out because pods of the new template stay now names those pods. It said that too few old pods were ready.
  - >-
    API keys - A server that has both ``--api-key`` and ``VLLM_API_KEY`` keeps the key that it really wants through a
    rollback. Newer vLLM prefers the flag, so the plan refuses a ``bi100_api_key`` that a ``--config`` file or a list of
    keys would override.
  - >-
    Balancers - A draining server ends each connection after its answer. So clients that keep their connections, such as
    OpenAI's, lose no request when a pod stops, and no longer hold up a drain in HAProxy's TCP mode.
  - >-
    Balancers - A drain no longer overlooks every connection once it has lasted five minutes.
  - >-
    Balancers - A drain waits for the clients that ``keepalive_min_timeout`` keeps on nginx's old workers.
  - >-
    Balancers - A full disk no longer truncates a hard-linked file of nginx, and a bind-mounted file can be drained.
  - >-
    Containers - A rollback can return to a container of your own that has a read-only root.
  - >-
    Containers - A server that is started in a container gets ``VLLM_RPC_TIMEOUT`` and
    ``VLLM_ENGINE_ITERATION_TIMEOUT_S`` as ``bi100_env`` has them, unless the container sets them. No server restarts
    for this.
  - >-
    Gate - It goes by the faults that a server's files have, and not by whether the built-in patches are there. A server
    that was patched by hand now gives long prompts and a chat to the first baseline, and is asked again after
    ``bi100_rollback_to=0``.
  - >-
    Gate - It ends within 30 s when a dead engine leaves its requests hanging.
  - >-
    Gate - An old failure excuses only the same failure of the same request.
  - >-
    Gate - Penalties in a model's ``generation_config.json`` no longer fail ``completions``, and a stream that drops
    ``<think>`` from an answer that was cut short no longer fails ``streaming``.
  - >-
    Gate - When a request gets a server error, the failure quotes the log of that request, or says that there is none.
  - >-
    Kernels - ``half`` and ``decode_half`` no longer give NaN or wrong rows on large scores, such as a bias of the keys
    makes. They also keep their precision on repeated tokens and on values that cancel. ``half`` estimates each row's
    rounding error, and computes doubtful rows in float32. For a bfloat16 model, ``decode_half`` multiplies in float32.
  - >-
    Kernels - A prompt gets the same answer cold and cached. With every built-in kernel, the tokens after its last block
    boundary have the same bits in any chunks and in any batch, and your own prefill serves every class of shape or
    none. Each sequence of a step is now computed by itself, so a step of many short prompts takes longer.
  - >-
    Kernels - ``safe``, ``half`` and their decode kernels launch only operations that operators' published code launches
    on a BI-V100. ``safe`` no longer turns TF32 on.
  - >-
    Kernels - ``triton_paged`` and ``decode_triton`` keep their accuracy where values cancel or weights are tiny. This
    makes ``triton_paged`` slower.
  - >-
    Kernels - An upgrade that changes no kernel no longer moves prefill or decode to another one, and so no longer
    changes greedy answers.
  - >-
    Kernels - A call that the built-in kernels can't serve, such as one whose block table is too narrow, goes to your
    own function.
  - >-
    Kernels - One whose probe is killed by a real-time signal gets the verdict ``crashed``, and no longer breaks the
    task.
  - >-
    Kubernetes - In a cluster without a spare card, a rollout is no longer sent back because a surge pod waits while
    others start.
  - >-
    Kubernetes - A resumed rollout asks an old pod again if its answers were too large for the annotation.
  - >-
    Lab - A node gets its own copy of any package that a patch names, so the patch no longer changes the checkout's
    ``.venv``.
  - >-
    Maintenance - A node that catches up with a rollout when it returns is rolled back with that rollout.
  - >-
    Maintenance - A node that can't be reached is taken for one in maintenance only if its balancer or its port bears
    that out.
  - >-
    Notifications - The bots of Feishu, DingTalk and WeCom get the body that they want from ``bi100_notify_url``, and a
    post that they reject is a warning. The limit of ten seconds holds for the whole post.
  - >-
    Patches - On a node without vLLM, the refusal says that vLLM's patches are the default, and to set ``bi100_patches``.
  - >-
    Reports - The search of the HTML report finds what the report counts, says where it found a word, and still applies
    its filters after Back.
  - >-
    Reports - A rolled-back node's time to the first token is labelled as the restored release's, and left out of the
    median.
  - >-
    Reports - The headline counts the nodes that can't be reached, and the timeline shows a failed step in red.
  - >-
    Reports - They no longer say that the prefill path is unknown on a node without ``prefill_dispatch``.
  - >-
    Reports - The next step goes by the failure's code, and no longer by words in its message. A suggested command that
    lacks a secret variable of its run stops and names a file for it, where it used to run without the variable.
  - >-
    Reports - A node that is rolled back to having no server is no longer said to serve, or shown with the failed
    release's decode path.
  - >-
    Reports - A damaged one in ``bi100_report_dir`` no longer stops a rollback or a bundle.
  - >-
    Rollouts - A node that fails on its last good release stays out, and isn't let in again through the lighter gate of
    a rollback.
  - >-
    Rollouts - A node that ends a run without a server, or that an earlier run left out, doesn't count towards the
    floor.
  - >-
    Rollouts - A run that has lost its lock makes no further step, and sets no weight.
  - >-
    Rollouts - In a large fleet, a healthy node is no longer refused because two threads of the controller shared a
    temporary file.
  - >-
    Rollouts - A rollback goes through when the server has just died and the kernel still holds its port.
  - >-
    Servers - One that is started with ``python -m vllm.scripts serve`` is recognised.
  - >-
    Servers - A process is no longer taken for an engine, and stopped, because a folder or an argument has the engine's
    name.
  - >-
    Servers - A call of ``systemctl`` or ``journalctl`` that hangs fails the step after five minutes. A stop gets its
    own timeout on top.
  - >-
    SGLang - The plan and the audit notice new weights, the gate's tolerance follows the data type, and the check
    ``decode`` is judged.
