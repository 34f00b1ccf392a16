"""A stand-in for vLLM where only starting and stopping are tested. It answers every GET with its environment."""

import http.server
import json
import os
import signal
import sys


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        self.rfile.read(1)  # the client closes first, as with vLLM


body = json.dumps(dict(os.environ)).encode()
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
if "--crash" in sys.argv:
    sys.exit(f"crashed with the key {os.environ.get('VLLM_API_KEY')}")
http.server.ThreadingHTTPServer(("", int(sys.argv[2])), Handler).serve_forever()
