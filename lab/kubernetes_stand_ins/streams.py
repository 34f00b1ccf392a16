"""The kubelet's port, to which the API server passes `kubectl exec` and `kubectl logs` once it has allowed them."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from subprocess import PIPE

from aiohttp import web

from lab.kubernetes_stand_ins.pod import Pod, podman

# Each message of this WebSocket protocol begins with the number of its stream.
_PROTOCOL = "v5.channel.k8s.io"
_STDIN = b"\0"
_STDOUT = b"\1"
_STDERR = b"\2"
_STATUS = b"\3"
_CLOSE = b"\xff"


def _status(code: int) -> bytes:
    """Return the message that tells kubectl a command's exit status."""
    failure = {"reason": "NonZeroExitCode", "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]}}
    return json.dumps({"status": "Failure", **failure} if code else {"status": "Success"}).encode()


def application(pods: Mapping[str, Pod]) -> web.Application:
    """Return the web application that serves the logs of these pods, and runs commands in them."""

    def container(request: web.Request) -> str:
        """Return the id of the container that a request is about: the pod's latest, or the one before it."""
        run = -2 if request.query.get("previous") == "true" else -1
        try:
            return pods[request.match_info["pod"]].runs[run]
        except LookupError:
            raise web.HTTPBadRequest(text="no such container") from None

    async def logs(request: web.Request) -> web.Response:
        lines = request.query.get("tailLines", "-1")
        return web.Response(text=await podman("logs", f"--tail={lines}", container(request)))

    async def execute(request: web.Request) -> web.WebSocketResponse:
        """Run a command in a pod, and pass its input, output and exit status over a WebSocket."""
        options = ["--interactive"] if "input" in request.query else []
        words = [*options, container(request), *request.query.getall("command")]
        client = web.WebSocketResponse(protocols=[_PROTOCOL])
        await client.prepare(request)
        process = await asyncio.create_subprocess_exec("podman", "exec", *words, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        assert process.stdin and process.stdout and process.stderr

        async def feed(stdin: asyncio.StreamWriter) -> None:
            async for message in client:
                if message.data[:1] == _STDIN:
                    stdin.write(message.data[1:])
                elif message.data == _CLOSE + _STDIN:
                    stdin.close()

        feeding = asyncio.create_task(feed(process.stdin))
        output, errors, code = await asyncio.gather(process.stdout.read(), process.stderr.read(), process.wait())
        with suppress(ConnectionError):
            for message in (_STDOUT + output, _STDERR + errors, _STATUS + _status(code)):
                await client.send_bytes(message)
        await client.close()
        await feeding
        return client

    app = web.Application()
    app.router.add_get("/containerLogs/default/{pod}/{container}", logs)
    app.router.add_get("/exec/default/{pod}/{container}", execute)
    return app
