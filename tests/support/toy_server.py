"""A stand-in for vLLM's server, installed in the toy package. It starts in a moment, and answers the same to all.

TOY_RELEASE is what /release tells. /exit ends it. With TOY_FAILS_ON, it answers that prompt with status 500.
/hold is a request in a long first step: it stays open, unseen by the gauges, for as long as the file `hold` exists.
"""

import http.server
import json
import os
import sys
import time


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        while self.path == "/hold" and os.path.exists("hold"):
            time.sleep(0.05)
        texts = {"/release": os.environ.get("TOY_RELEASE", ""), "/metrics": "vllm:num_requests_running 0.0\n"}
        self.answer(200, texts.get(self.path, json.dumps({"data": [{"id": "toy", "max_model_len": 4096}]})))
        if self.path == "/exit":
            os._exit(0)

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("prompt", "")
        logprobs = {"tokens": ["a"], "token_logprobs": [-1], "top_logprobs": [{"a": -1}]}
        choice = {"text": "a", "logprobs": logprobs, "finish_reason": "length"}
        self.answer(500 if os.environ.get("TOY_FAILS_ON") == prompt else 200, json.dumps({"choices": [choice]}))

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


http.server.ThreadingHTTPServer.handle_error = lambda *_: None  # clients hang up with a reset
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
