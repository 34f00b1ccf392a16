---
# What the manual says of each playbook, outcome, error code, audit finding and check, in the manual's order.
# The names must be exactly those that the code has. The text is Markdown, and its links start in docs/.
# After a change, run scripts/reference.

playbooks:
  site:
    does: Rolls the inventory's release out in waves, and rolls back a node that fails.
    changes: restarts the nodes that need it
    see: "[Upgrading](upgrading.md)"
  plan:
    does: Shows what `site` would do.
    changes: nothing
    see: "[Read the plan](upgrading.md#read-the-plan)"
  rollback:
    does: Undoes the last rollout, or goes back to a release that you name.
    changes: restarts the nodes that go back
    see: "[Roll back](upgrading.md#roll-back)"
  history:
    does: Shows past runs, and the releases that each node can go back to.
    changes: nothing
    see: "[History](upgrading.md#history)"
  compare:
    does: Measures the inventory's release against the one that a node runs.
    changes: restarts one node several times
    see: "[Comparing releases](comparing.md)"
  benchmark:
    does: Times the attention kernels on a node's own card.
    changes: restarts one node
    see: "[Timing the kernels](comparing.md#timing-the-kernels-on-your-own-card)"
  restart:
    does: Restarts the servers in waves, each on the release that it has.
    changes: restarts every node
    see: "[Restart](day-two.md#restart)"
  maintenance:
    does: Takes nodes out of service, or brings them back through the gate.
    changes: stops or starts those nodes
    see: "[Maintenance](day-two.md#maintenance)"
  audit:
    does: Looks for hand edits, lost patches and dead servers.
    changes: nothing
    see: "[Audit](day-two.md#audit)"
  smoke:
    does: Sends a few requests to the servers as they run, and reports which kernels served them.
    changes: restarts nothing
    see: "[Smoke test](day-two.md#smoke-test)"
  bundle:
    does: Packs a node's logs and state into one archive.
    changes: nothing
    see: "[Collect the logs](troubleshooting.md#collect-the-logs)"
  uninstall:
    does: Returns the nodes to how they were found, and removes the collection's state.
    changes: restarts the nodes that go back
    see: "[Uninstall](day-two.md#uninstall)"
  discover:
    does: Writes an inventory of the servers that run today.
    changes: nothing
    see: "[Adopting a fleet](adopting.md)"
  capture:
    does: Makes patches from your patch script, or from one node's hand edits.
    changes: no installed file
    see: "[Writing a patch](writing-patches.md)"
  patch:
    does: Applies or removes the patches, without a drain or a gate. It needs no GPU, server or torch.
    changes: files only
    see: "[Built-in patches](patches.md)"
  bake:
    does: Builds a patched container image.
    changes: adds an image
    see: "[Baking an image](containers.md#baking-an-image)"
  kubernetes:
    does: Rolls a Deployment to a baked image, through the gate.
    changes: replaces the pods
    see: "[Kubernetes](kubernetes.md)"

first_settings:
  bi100_service_command: the command that starts the server, with all its flags.
  bi100_service_manager: "`systemd` to have a unit written for you, or [another manager](servers.md#service-managers)."
  bi100_service_take_over: "`true` if the servers that run now were started by hand, so that a rollout may stop them."
  bi100_service_env: the variables that your server needs beyond CoreX's own.
  bi100_python: the Python that runs the engine. The default fits CoreX 3.2.3.
  bi100_api_key: the [key](servers.md#the-api-key) that the servers demand, from a vault.
  bi100_haproxy_host: the inventory host on which HAProxy runs. For nginx and others, see [Balancers](balancers.md).
  bi100_haproxy_socket: the path of HAProxy's admin socket on that host.
  bi100_min_serving: how many nodes, or what share of them, [must keep serving](rollout.md#the-floor), such as `75%`.
  bi100_soak: the seconds for which the canary serves live traffic before the next wave, such as `300`.
  bi100_patch_dirs: the folders with [your own patches](writing-patches.md), if you have any.
  bi100_strict: "`true`, so that a misspelt setting stops the run."

outcomes:
  failed:
    means: Something failed, and the node wasn't rolled back. The headline says whether it still serves, or is out of service.
    do: Look up its [error code](#error-codes), and see [a node that is out of service](#a-node-is-out-of-service).
  unreachable:
    means: Ansible couldn't connect, or lost the connection. If that happened in its wave, the node may be drained.
    do: Fix the connection, and run the same command again.
  rolled_back:
    means: The new release failed, and the node serves its last good release again. After `rollback.yml`, this is success.
    do: Read the cause above the table, and see [a failed check](#a-check-of-the-gate-fails). Fix it, and run again.
  refused:
    means: The plan found a problem, and the node wasn't changed. By default, the run then drains no node at all.
    do: Fix what the message names, or roll the other nodes with `-e bi100_skip_refused=true`.
  not_reached:
    means: The node needs a change, but the run halted before its wave, or was only a plan.
    do: Deal with the node that halted the run, and run again.
  in_progress:
    means: The run is working on the node. Only the report of a run that hasn't ended has this.
    do: Wait. If the run was killed, run the same command again.
  upgraded:
    means: The node was changed and passed its gate, and it still ran the new release at the end. `patch.yml` only changes its files.
    do: Nothing.
  unchanged:
    means: The node needed no change, or has the same release as before its benchmark.
    do: Nothing.
  restarted:
    means: The server was restarted on the release that it had, and passed its gate.
    do: Nothing.
  stopped:
    means: The node is in maintenance. It is drained, and its server is stopped.
    do: "[Bring it back](day-two.md#maintenance) when the work is done."
  returned:
    means: The node is back from maintenance, and passed its gate.
    do: Nothing.
  compared:
    means: Both releases were measured, and the node serves as before.
    do: "[Read the result](comparing.md#reading-the-result)."
  uninstalled:
    means: The node is as it was found, and the collection's state is gone from it.
    do: Nothing, unless the report asks you to restart the server.

codes:
  unreachable:
    means: Ansible couldn't connect to the host.
    do: Try `ansible -i fleet NODE -m ping`, and run again. To roll without the node, add `-e bi100_skip_refused=true`.
  interrupted:
    means: The run ended while the node was half way, as after Ctrl-C. The node may be drained or stopped.
    do: Run the same command again. That node goes first, and nodes that are done are left alone.
  locked:
    means: Another run holds the node's lock. The message says whose it is.
    do: Wait for that run. Only if it has ended, add `-e bi100_unlock=true`.
  lock_lost:
    means: Another run took the lock, so this one made no further step.
    do: Let the other run finish. Then plan again.
  plan_outdated:
    means: The file in `bi100_plan` can't be read, or the fleet or the settings have changed since that plan.
    do: Make a new plan, review it, and give its file to the rollout.
  below_floor:
    means: The next wave would leave fewer nodes serving than `bi100_min_serving`.
    do: Bring nodes back, or lower the setting. [The floor](rollout.md#the-floor) says which nodes count.
  shared_install:
    means: Another server runs from the same files. It isn't in the run, has other patches, or has failed.
    do: >-
      Give both the same patches and `bi100_state_dir`, and roll them in one run. Or take the other out for
      [maintenance](day-two.md#maintenance). If the other has failed, fix that.
  renamed:
    means: The node's state belongs to another host name, and the run can't tell that it is the same server.
    do: If you renamed the host, run once with its old port or its old name. If you reused a name, choose another.
  hand_edits:
    means: Someone edited a file that a patch manages. The message has the diff.
    do: >-
      Keep the edit by [capturing it](writing-patches.md#capturing-hand-edits). Or add `-e bi100_force=true`, which
      saves the file in `hand-edits/` of the state folder and overwrites it.
  wedged_card:
    means: A card no longer computes, or the server's processes survive SIGKILL.
    do: Reboot the node, and run again. See [a wedged card](#a-wedged-card).
  other_answers:
    means: The new release works, but its answers differ from the old one's or the canary's.
    do: If the new answers are meant, run once with `-e bi100_accept_answers=true`. If not, fix the release.
  not_as_required:
    means: A comparison didn't show that the candidate meets `bi100_compare_require`. The node serves as before.
    do: Improve the candidate. If the figures were too noisy, raise `bi100_compare_rounds` or `bi100_compare_budget`.
  wrong_settings:
    means: The server turns away the API key that the run has, or the key can't be sent. A rollback wouldn't help.
    do: Correct `bi100_api_key`, and run again.
  refused:
    means: Any other problem that was found before the step changed anything.
    do: >-
      Do what the message says. See also what the plan refuses of [a server](servers.md#what-the-plan-refuses) and of
      [a patch](#a-patch-is-refused).
  failed:
    means: Any other failure, such as a server that doesn't start, a failed check, or a drain that takes too long.
    do: Read the message and its log, fix the cause, and run again. The sections below cover the usual causes.

findings:
  unreachable:
    means: Ansible couldn't connect to the host.
    do: Fix the connection.
  error:
    means: The node couldn't be read.
    do: Fix what the message names.
  not_serving:
    means: The node should have a server, and that is down or fails `/health`.
    do: "[Collect the logs](#collect-the-logs). Then `site.yml` starts it, through the gate."
  unfinished:
    means: A rollout or a change of files stopped half way.
    do: Unless a rollout is running now, run `site.yml` to finish it.
  drift:
    means: Someone edited a file that a patch manages.
    do: See the edit with `plan.yml --diff`. Then do as for the code `hand_edits`.
  lost:
    means: Patches are gone, as after a reinstall or in a recreated container.
    do: Run `site.yml`.
  stale_process:
    means: The server is older than its files.
    do: Run `site.yml`, which restarts it.
  model_changed:
    means: The model's files aren't those that [passed the gate](gate.md#new-weights).
    do: If that is meant, run `site.yml`. If not, put the files back.
  fell_back:
    means: A rank has left the kernel with which it passed the gate.
    do: Find the exception in the server's log. Then run `site.yml` on that node with `-e bi100_probe_again=true`.
  differs:
    means: The node's patches, version, generation or prefill path differ from most of its group.
    do: See what `plan.yml --diff` would change. If the difference is meant, give the node its own `bi100_audit_group`.

checks:
  survival: >-
    the server and all its workers outlive the requests, and each request ends within `bi100_request_timeout`
  completions: fixed prompts, from one word to several chunks, are answered with their likeliest tokens
  embeddings: a [server that doesn't generate text](gate.md#servers-that-dont-generate) gives finite, consistent numbers
  api_key: a request without a key is turned away, where [a key](servers.md#the-api-key) is set or the old server wanted one
  chat: a chat is answered, and its system message reaches the prompt. It isn't judged for a model without a template
  sampling: one seed gives the same text twice, and another seed gives other text
  stop_string: an answer ends before its stop string, whole and streamed
  usage: the counts in `usage` are those of the tokens sent and received
  streaming: streams end properly, and agree with the whole answers
  together: answers to requests sent at once agree with those to requests sent alone
  cached: a new prompt gets the same answer when it is sent again
  decode: a decoded token agrees with a prefill of the text before it
  long_decode: the same holds above `bi100_decode_limit`
  evidence: every rank recorded a call that read the paged KV cache
  verdicts: the server found the probe's verdicts. If it didn't, the probe tried other shapes than the server has
  expected_path: the prefill path is `bi100_expect_path`
  survey: the server does all that the old release did for [the survey's requests](gate.md#the-survey)
  baseline: the fixed prompts get the answers of [the baseline](gate.md#the-baseline)
  canary: in a later wave, the fixed prompts get the canary's answers
  as_before: a node that [was rolled back](gate.md#after-a-rollback) answers as that release did
  same_answers: with `bi100_same_answers`, the answers have [exactly the old release's tokens](gate.md#demand-the-same-tokens)
  model_names: "`/v1/models` still lists every model and adapter of the old command"
  context_length: "`/v1/models` allows a request as long as before, or as long as `--max-model-len` now says"
  routes: "`/openapi.json` still has every route"
  metrics: >-
    `/metrics` still has the engine's gauges and the counters that the gate's requests moved, and those of tokens and
    requests still move. Only the canary is judged
  kv_capacity: by `/metrics`, the KV cache holds at least 80% of the tokens that it did, or as many as [changed flags](gate.md#flags-that-ask-for-less) leave
  first_token: the first token is [not much later](gate.md#speed) than it was
  token_time: the time per token is [not much longer](gate.md#speed) than it was
  cache_saving: a repeated prompt still hits the prefix cache, by the server's own count and [by its time](gate.md#speed)
  throughput: >-
    eight clients at once are [not much slower](gate.md#speed), or the flags ask for a smaller batch. Only the canary is
    judged
  workload: with `bi100_workload`, the canary answers [a sample of your requests](comparing.md#at-the-canarys-gate) as the old server did
  site_prompts: the prompts in `bi100_gate_prompts` get [the answers that you demand](gate.md#add-your-own-checks)
  gate_tasks: your task file `bi100_gate_tasks` runs to its end
  upgrade: never. It shows as not judged on a server that the rollout doesn't start, which gets only one request
  soak_errors: >-
    by HAProxy's counters, the canary's share of errors (5xx, failed connections, broken responses) and its share of 4xx
    aren't over 1.5 times the other servers'
  soak_first_token: by each server's `/metrics`, the canary's median time to the first token is within `bi100_first_token_ratio` of the others'
  soak_token_time: its median time per token is within `bi100_token_time_ratio` of the others'
  soak_tasks: your task file `bi100_soak_tasks` runs to its end
