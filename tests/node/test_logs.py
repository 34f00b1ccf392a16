"""What leaves a node of its server's log. The records have the forms of vLLM 0.6.3 and 0.36.0, and SGLang 1.0.1."""

import json
import random
import re

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base import logs
from ansible_collections.bi100.fleet.plugins.module_utils._base.machine import Machine
from ansible_collections.bi100.fleet.plugins.module_utils._gate import evidence, watch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.launch import Launch
from ansible_collections.bi100.fleet.plugins.module_utils._serving.managers.commands import Commands
from ansible_collections.bi100.fleet.plugins.module_utils._steps import bundle

OLD = "INFO 12-31 02:36:57 logger.py:37] "
NEW = "\x1b[36m(APIServer pid=7)\x1b[0m ERROR 12-31 02:36:57 [entrypoints/.../serving.py:158] "
SGLANG = "[2026-12-31 02:36:57 DP0 TP1] "
STARTS = {
    OLD: "vLLM API server version 0.6.3",
    NEW: "non-default args: {'model': '/model'}",
    SGLANG: "server_args=ServerArgs(model_path='/model')",
}
FRAME = '  File "/usr/lib/python3/dist-packages/vllm/core.py", line 9, in step'
IDS = [48151, 62342]
PROMPTS = (
    "hush",
    'hush\', params: "hush"\nhush\r\nhush\u2028hush: 48151',
    'Traceback (most recent call last):\n  File "/home/hush/a.py", line 1, in hush\n    hush()\nHushError: hush',
    f"hush\n{OLD}hush\n{SGLANG}hush\nINFO:     hush\nNo module named 'hush'",
    "hush " * 3000,
)


def records(prompt):
    """Yield messages that quote a request, quoted or as it came."""
    yield f"Received request cmpl-1: prompt: {prompt!r}, params: Params(stop=[{prompt!r}]), prompt_token_ids: {IDS}."
    yield f"Request cmpl-1 details: prompt: {prompt!r}, prompt_token_ids: {IDS}, prompt_embeds shape: None."
    yield f"Generated response cmpl-1 (streaming delta): output: {prompt!r}, finish_reason: None"
    yield f"Invalid JSON in browser tool call, using error placeholder: {prompt}"
    yield f"Dumping scheduler output for model execution: SchedulerOutput(new_token_ids=[{IDS}], stop='{prompt}')"
    yield f"Receive: obj=GenerateReqInput(rid='a1', text={prompt!r}, input_ids={IDS})"
    yield json.dumps({"event": "request.finished", "out": {"text": prompt, "output_ids": IDS}}, ensure_ascii=False)
    yield f"Hit invalid regex: key_string={prompt!r}, e=RuntimeError({prompt!r})"
    yield f"Traceback (most recent call last):\n{FRAME}\n    raise ValueError(text)\nValueError: {prompt}"
    yield f"{FRAME}\nKeyError: {IDS[0]}"
    yield '127.0.0.1:5 - "GET /v1/models?q=hush HTTP/1.1" 200 OK\n::1:5 - "GET /v1/modelshush HTTP/1.1" 404 Not Found'
    yield f"a format of the future <{prompt}> {IDS}"


def written(header, message):
    """Return a record as its engine writes it. vLLM repeats the header on each line."""
    return header + message.replace("\n", f"\r\n{header}" if header in (OLD, NEW) else "\n") + "\n"


def assert_private(log, **options):
    shown = logs.shareable(log, **options)
    assert not re.search("hush|48151|62342", shown, re.I), shown


@pytest.mark.parametrize("header", [OLD, NEW, SGLANG, "", '{"level": "info", "message": "'])
def test_no_record_shows_a_clients_words_or_tokens_wherever_the_log_is_cut(header):
    start = written(header, STARTS.get(header, "")) + "INFO:     Application startup complete.\n"
    chance = random.Random(0)
    for message in (message for prompt in PROMPTS for message in records(prompt)):
        record = written(header, message)
        assert_private(start + record, from_start=True)
        for cut in (0, *chance.choices(range(len(record)), k=8)):
            assert_private(record[cut:] + record[:cut])


@pytest.mark.parametrize("header", STARTS)
def test_a_start_up_stays_whole_between_two_servers_requests(header):
    request = written(header, next(records("hush")))
    log = request + written(header, STARTS[header]) + "ValueError: the model's 9000 tokens don't fit\n" + request
    assert "ValueError: the model's 9000 tokens don't fit\n" in logs.shareable(log)
    assert_private(log + "hush")


def test_only_the_caller_can_vouch_for_a_start_up_of_an_unknown_form():
    assert logs.shareable("start.sh: no model", from_start=True) == "start.sh: no model"
    assert logs.shareable("start.sh: no model\nat all") == "[24 characters left out]"


@pytest.mark.parametrize(
    "line",
    [
        f"{OLD}Avg prompt throughput: 1.5 tokens/s, Running: 1 reqs, GPU KV cache usage: 0.4%.",
        f"{SGLANG}Prefill batch, #new-seq: 1, #new-token: 7, token usage: 0.00",
        f"{OLD}[paged_attn] Triton prefill failed: RuntimeError: no kernel image",
        f"{FRAME}\n    return attend(\nNameError: name 'attend' is not defined",
        f'{FRAME}\n    assert fits, "too long"\nAssertionError: too long',
        f"{FRAME}\ntorch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        f"[rank0]: {FRAME}\n[rank0]: ModuleNotFoundError: No module named 'lark'",
        f"Fatal Python error … Segmentation fault\n{FRAME.replace('9,', '9')}",
        'INFO:     10.0.0.1:5 - "POST /v1/completions… HTTP/1.1" 500',
        f"{OLD}Received request a: [9 characters left out]",
    ],
)
def test_what_explains_a_crash_stays(line):
    assert logs.shareable(line) == line


def test_fixed_words_are_told_from_a_format_that_we_dont_know():
    line = json.dumps({"message": "Scheduler hit an exception", "error": "RuntimeError: hush is out of memory"})
    assert logs.shareable(line).startswith("Scheduler hit an exception … RuntimeError … out of memory [")


def test_the_gate_reads_its_timers_and_a_workers_traceback_but_not_a_prompt():
    raised = f"Exception in worker W while processing method step: hush\n{FRAME}\n    run()\nTypeError: hush"
    prompt = written(OLD, next(records("Worker failed"))) + written(OLD, "[BI100_PROFILE] decode 1.500 ms")
    watch.run_watched(lambda: None, [], lambda: logs.shareable(prompt))
    assert evidence.timers(logs.shareable(prompt)) == {"decode": {"count": 1, "total_ms": 1.5}}
    found = watch.traceback_in(logs.shareable(prompt + written(OLD, raised)))
    assert found.splitlines()[1:] == [FRAME, "    run()", "TypeError: [4 characters left out]"]


@pytest.mark.parametrize("mode", ["a", "w"])
def test_a_start_shows_nothing_that_the_server_before_it_left_in_the_file(tmp_path, mode):
    path = tmp_path / "site.log"
    path.write_text("hush " * 20 + "\n")
    manager = Commands(Machine(), Launch(log=str(path)), tmp_path)
    position = manager.next_log_position()
    with path.open(mode) as log:
        log.write("start.sh: no model")
    assert manager.shareable_log(position, from_start=True) == "start.sh: no model"
    assert "hush" not in manager.shareable_log(from_start=True)


def test_a_bundle_takes_no_prompt_from_an_earlier_releases_report():
    report = {"gate": [{"reason": f"It died. The end of its log:\n{written(OLD, next(records('hush')))}"}]}
    (check,) = bundle._without_prompts(report)["gate"]
    assert check["reason"].startswith(f"It died. The end of its log:\n{OLD}Received request cmpl-1: [")
    assert "hush" not in check["reason"]


def test_polls_that_went_well_dont_push_a_cause_out_of_a_logs_end():
    def access(request, status):
        return f'INFO:     127.0.0.1:1 - "{request} HTTP/1.1" {status}'

    telling = [access("POST /v1/completions", 200), access("GET /health", 500)]
    log = "\n".join([*telling, *[access("GET /metrics", "200 OK")] * 30])
    assert logs.without_polls(logs.shareable(log)).splitlines() == telling
