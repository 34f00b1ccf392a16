"""The real uvicorn with a stand-in for an engine, which has no gauges. It takes `--port PORT`.

A stream sends its headers at once, and then waits while the file `hold` exists. Meanwhile it makes the file `held`.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import uvicorn

FINISHED = b'{"choices":[{"finish_reason":"length"}]}'


async def app(scope, receive, send):
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    streams = json.loads(body or "{}").get("stream")
    kind = b"text/event-stream" if streams else b"application/json"
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]})
    while streams and os.path.exists("hold"):
        Path("held").touch()
        await asyncio.sleep(0.02)
    answer = b"data: %s\n\ndata: [DONE]\n\n" % FINISHED if streams else FINISHED
    await send({"type": "http.response.body", "body": answer})


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[2]), lifespan="off", log_level="warning")
