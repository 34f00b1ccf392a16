"""A stand-in for an engine's server, which takes its API key as the released source of the engine in READS does."""

import argparse
import http.server
import json
import os
from pathlib import Path

import yaml

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
parser.add_argument("--api-key", nargs="+")
parser.add_argument("--config")
args = parser.parse_args()
assert not args.config or Path(args.config).suffix == ".yaml"
config = yaml.safe_load(Path(args.config).read_bytes()) if args.config else {}
flag = args.api_key or ([config["api-key"]] if "api-key" in config else [])
variable = [os.environ["VLLM_API_KEY"]] if "VLLM_API_KEY" in os.environ else []
keys = {"0.6.3": variable or flag, "0.36": flag or variable, "sglang": flag, "nothing": []}[os.environ["READS"]]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        known = self.headers["Authorization"] in [f"Bearer {key}" for key in keys]
        logprobs = {"tokens": ["a"], "token_logprobs": [-1], "top_logprobs": [{"a": -1}]}
        choice = {"text": "a", "logprobs": logprobs, "finish_reason": "length"}
        body = json.dumps({"data": [{"id": config.get("served-model-name", "toy")}], "choices": [choice]}).encode()
        self.send_response(401 if keys and self.path.startswith("/v1") and not known else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        self.rfile.read(1)  # the client closes first, as with vLLM

    do_POST = do_GET


http.server.ThreadingHTTPServer(("127.0.0.1", args.port), Handler).serve_forever()
