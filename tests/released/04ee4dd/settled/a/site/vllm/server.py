"""A stand-in for vLLM's server, installed in the toy package. It starts in a moment, and answers the same to all.

TOY_RELEASE is what /release tells. /exit ends it. With TOY_FAILS_ON, it answers that prompt with status 500.
/hold is a request in a long first step: it stays open, unseen by the gauges, for as long as the file `hold` exists.
The gauges count one request for as long as the file `stuck` exists.
The lab's load gets a stream, with a token every 10 ms. /port tells the port. It takes vLLM's flags for TLS.
"""

import http.server
import json
import os
import ssl
import sys
import time

streams = []


def metrics():
    values = {
        "num_requests_running": os.path.exists("stuck"),
        "e2e_request_latency_seconds_count": len(streams),
        "time_to_first_token_seconds_count": len(streams),
        "time_to_first_token_seconds_sum": len(streams) / 100,
    }
    return "".join(f"vllm:{name} {float(value)}\n" for name, value in values.items())


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        while self.path == "/hold" and os.path.exists("hold"):
            time.sleep(0.05)
        texts = {"/release": os.environ.get("TOY_RELEASE", ""), "/metrics": metrics(), "/port": sys.argv[2]}
        self.answer(200, texts.get(self.path, json.dumps({"data": [{"id": "toy", "max_model_len": 4096}]})))
        if self.path == "/exit":
            os._exit(0)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request.get("prompt", "")
        if request.get("stream") and prompt == "Hello" != os.environ.get("TOY_FAILS_ON"):
            self.stream(request["max_tokens"])
            return
        logprobs = {"tokens": ["a"], "token_logprobs": [-1], "top_logprobs": [{"a": -1}]}
        choice = {"text": "a", "logprobs": logprobs, "finish_reason": "length"}
        self.answer(500 if os.environ.get("TOY_FAILS_ON") == prompt else 200, json.dumps({"choices": [choice]}))

    def stream(self, tokens):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in [*['{"choices":[{"text":"a"}]}'] * tokens, '{"choices":[{"finish_reason":"length"}]}', "[DONE]"]:
            time.sleep(0.01)
            data = f"data: {event}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")
        streams.append(tokens)

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


http.server.ThreadingHTTPServer.handle_error = lambda *_: None  # clients hang up with a reset
server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
if "--ssl-certfile" in flags:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(flags["--ssl-certfile"], flags["--ssl-keyfile"])
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
