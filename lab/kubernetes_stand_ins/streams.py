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
_STDIN, _STDOUT, _STDERR, _STATUS, _CLOSE = b"\0", b"\1", b"\2", b"\3", b"\xff"


def _status(code: int) -> bytes:
    failure = {"reason": "NonZeroExitCode", "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]}}
    return json.dumps({"status": "Failure", **failure} if code else {"status": "Success"}).encode()


def application(pods: Mapping[str, Pod]) -> web.Application:
    def container(request: web.Request) -> str:
        try:
            return pods[request.match_info["pod"]].runs[-2 if request.query.get("previous") == "true" else -1]
        except LookupError:
            raise web.HTTPBadRequest(text="no such container") from None

    async def logs(request: web.Request) -> web.Response:
        lines = request.query.get("tailLines", "-1")
        return web.Response(text=await podman("logs", f"--tail={lines}", container(request)))

    async def execute(request: web.Request) -> web.WebSocketResponse:
        words = [*["--interactive"] * ("input" in request.query), container(request), *request.query.getall("command")]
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

    made = web.Application()
    made.router.add_get("/containerLogs/default/{pod}/{container}", logs)
    made.router.add_get("/exec/default/{pod}/{container}", execute)
    return made
