"""site.yml on the released vLLM 0.36.0 and SGLang 1.0.1, serving on the CPU."""


def gate(run):
    return {check["name"]: check["outcome"] for check in run.nodes["node1"]["gate"]}


def test_a_good_release_passes_the_checks_of_its_answers(rolled):
    assert rolled.good.outcomes == {"node1": "upgraded"}
    judged = ("completions", "chat", "sampling", "stop_string", "usage", "streaming", "together", "cached", "decode")
    assert {name: gate(rolled.good)[name] for name in judged} == dict.fromkeys(judged, "passed")


def test_a_success_says_nothing_of_a_patch_that_the_engine_cannot_have(rolled):
    assert "no prefill_dispatch" not in rolled.good.output
    assert "path is unknown" not in rolled.good.output


def test_a_bad_release_is_rolled_back_to_the_good_one(rolled):
    assert rolled.bad.failed().outcomes == {"node1": "rolled_back"}
    assert gate(rolled.bad)["baseline"] == "failed"
    assert rolled.bad.nodes["node1"]["generation"] == rolled.good.nodes["node1"]["generation"]
    assert rolled.after_bad.pid != rolled.after_good.pid
    assert rolled.after_bad.text == rolled.after_good.text


def test_vllms_worker_runs_the_patched_file(vllm):
    assert "This worker runs the good release." in vllm.log


def test_sglang_with_router_live_answers_as_the_old_server_did(sglang):
    assert sglang.good.nodes["node1"]["checks"]["router_live"]["passed"]
    assert gate(sglang.good)["baseline"] == "passed"
    assert sglang.after_good.pid != sglang.before.pid


def test_sglangs_wrong_decodes_are_seen_without_history(sglang):
    assert gate(sglang.bad)["decode"] == "failed"


def test_a_drain_of_sglang_cuts_no_request(sglang):
    assert sglang.served_under_load > 0
    assert sglang.tally.errors == []
    assert sglang.answered_when_idle


def test_sglang_is_discovered_as_it_runs(sglang):
    (server,) = sglang.discovered
    assert (server["left_out"], server["port"], server["edits"]) == ("", sglang.port, {})
    _python, program, *arguments = server["settings"]["service_command"]
    assert program.endswith("/bin/sglang")
    assert arguments == sglang.command[1:]
    assert server["settings"]["service_take_over"]


def test_sglangs_baseline_has_its_precision(sglang):
    assert sglang.releases["good"][-1]["smoke"]["baseline"]["precision"] == "float32"


def test_sglangs_new_weights_show_in_the_plan_and_the_audit(sglang):
    assert sglang.plan.nodes["node1"]["plan"]["reasons"] == ["its model's files change"]
    assert [finding["kind"] for finding in sglang.audit["nodes"]["node1"]["findings"]] == ["model_changed"]
