"""A stand-in for vLLM's server. Its one token tells the LIMIT that it started with."""

import http.server
import json
import sys

from vllm.core import LIMIT


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        logprobs = {"tokens": [str(LIMIT)], "token_logprobs": [-1], "top_logprobs": [{str(LIMIT): -1}]}
        choice = {"text": str(LIMIT), "logprobs": logprobs, "finish_reason": "length"}
        body = json.dumps({"data": [{"id": "toy"}], "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        self.rfile.read(1)  # the client closes first, as with vLLM

    do_POST = do_GET

    def log_message(self, *_):
        pass


http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
