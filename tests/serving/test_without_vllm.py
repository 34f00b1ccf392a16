"""site.yml on a node that has FlashInfer and SGLang, and no vLLM."""

import http.server
import json
import shutil
import threading

import pytest

from lab import bare, extras
from lab.fleet import Lab
from tests.support.fleet import contents
from tests.support.playbook import ROOT, play

PATCH = "flashinfer_kv_indices"


class StandIn(http.server.BaseHTTPRequestHandler):
    """An OpenAI-style endpoint of no known engine."""

    def do_GET(self):
        self.server.asked.append(self.path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        logprobs = {"tokens": ["a"], "token_logprobs": [-1], "top_logprobs": [{"a": -1}]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"id": "m"}], "choices": [{"logprobs": logprobs}]}).encode())

    do_POST = do_GET


@pytest.fixture
def endpoint():
    with http.server.HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_the_checks_gate_the_rollout_and_a_wrong_result_rolls_the_patch_back(tmp_path, endpoint):
    kernel = shutil.copytree(ROOT / "files/patches" / PATCH, tmp_path / "own" / PATCH) / "sparse_kernel.py"
    kernel.write_text(kernel.read_text().replace("(base + within)", "(base + within + 1)"))
    with Lab(tmp_path).up(nodes=0) as lab:
        package = bare.add(lab, "flashinfer-python", "0.5.3").site / "flashinfer"
        extras.add(package.parent, "sglang", "0.5.21")
        both = [PATCH, "router_live"]

        good = play("site", lab.inventory, bi100_patches=both, bi100_service_port=endpoint.server_port).passed()
        assert good.outcomes == {"node1": "upgraded"}
        assert f"{PATCH}=triton router_live=triton" in good.output
        assert "/v1/completions" in endpoint.asked
        patched = contents(package)

        bad = play("site", lab.inventory, bi100_patches=both, bi100_patch_dirs=[tmp_path / "own"]).failed()
        node = bad.nodes["node1"]
        assert (node["outcome"], node["generation"]) == ("rolled_back", good.nodes["node1"]["generation"])
        assert [each["verdict"] for each in node["checks"][PATCH]["kernels"] if each["family"] == "triton"] == ["wrong"]
        assert contents(package) == patched
