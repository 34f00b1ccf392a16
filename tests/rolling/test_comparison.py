"""One comparison of two real servers, behind HAProxy and over SSH. tests/cycle has what can go wrong in one."""

import json

from tests.support import toy
from tests.support.fleet import UNPROBED, add_flags, contents
from tests.support.playbook import play

PRIVATE = "Nobody-may-read-this"
SLOW_AND_OFF = """
package: vllm
edits:
  - {file: vllm/attention/backends/xformers.py, in: XFormersImpl.forward, prepend: query = query * 0.75}
  - {file: vllm/attention/ops/paged_attn.py, in: PagedAttention.forward_decode, prepend: __import__("time").sleep(0.02)}
"""


def test_a_candidate_that_answers_otherwise_is_measured_and_the_workload_leaves_no_trace(balanced, tmp_path):
    chats = [[{"role": "user", "content": f"{number} {PRIVATE}"}] for number in range(6)]
    bodies = [{"model": "gpt-4", "messages": chat, "max_tokens": 12} for chat in chats] + [{"prompt": PRIVATE * 200}]
    workload = tmp_path / "requests.jsonl"
    workload.write_text("".join(f"{json.dumps(body)}\n" for body in bodies))
    patches = toy.write(tmp_path / "patches", {"slow_and_off/patch.yml": SLOW_AND_OFF})
    with balanced(1, flags=["--max-num-seqs", "2"]) as lab:
        node = lab["node1"]
        files, answer = contents(node.site), node.complete("Once")
        add_flags(node, "--num-gpu-blocks-override", "500")
        lab.save()
        settings = {"bi100_patch_dirs": [patches], "bi100_workload": workload, "bi100_compare_budget": 6000}
        run = play("compare", lab.inventory, "-vvv", **UNPROBED, **settings, bi100_compare_require={"answers": "same"})

        report = run.failed().nodes["node1"]
        assert (report["code"], report["out_of_service"]) == ("not_as_required", False), run.output[-9000:]
        assert (contents(node.site), node.complete("Once")["text"]) == (files, answer["text"])
        assert lab.statuses() == {"node1": "UP"}
        kept = [path for path in lab.folder.rglob("*") if path.is_file() and node.site.resolve() not in path.parents]
        assert [path for path in kept if PRIVATE.encode() in path.read_bytes()] == []
        assert PRIVATE not in run.output

        comparison = json.loads((run.reports / f"compare-{run.report['run']}.json").read_text())
    assert any(check.startswith("baseline: ") for check in comparison["gate"])
    assert comparison["candidate"]["kv_tokens"] == 8000
    assert comparison["answers"]["compared"] == 6 and comparison["answers"]["differing"][0]["token"]
    assert not any(answer["running_differs_from_itself"] for answer in comparison["answers"]["differing"])
    too_long = {"line 7": "the server answered with status 400"}
    assert comparison["running"]["failed"] == comparison["candidate"]["failed"] == too_long
    decode = next(figure for figure in comparison["figures"] if figure["measure"] == "decode")
    assert decode["requests"] == 6 and decode["candidate"]["median"] < 1 / 0.04  # which its two layers sleep
    assert comparison["clients"] == 2
