"""Each Service's NodePort on loopback. As with kube-proxy, a connection goes to a ready endpoint and is not retried."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from functools import partial

from lab.kubernetes_stand_ins.pod import Json, Pod

_LAG = 1  # seconds, which is kube-proxy's least time between two updates of its rules


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Pass on one direction of a connection until it ends."""
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def serve(listed: Callable[[str], Awaitable[list[Json]]], pods: Mapping[str, Pod]) -> None:
    """Listen on each Service's NodePort, and keep its list of ready pods up to date. Never return."""
    ready: dict[str, list[str]] = {}  # each Service's pods

    async def forward(service: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(LookupError, OSError):
            from_pod, to_pod = await pods[random.choice(ready[service])].connect(port)
            await asyncio.gather(_copy(reader, to_pod), _copy(from_pod, writer))

    while True:
        slices = await listed("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices")
        for service in await listed("/api/v1/namespaces/default/services"):
            name = service["metadata"]["name"]
            port = service["spec"]["ports"][0]
            if "nodePort" in port and name not in ready:
                await asyncio.start_server(partial(forward, name, port["targetPort"]), "127.0.0.1", port["nodePort"])
            endpoints: list[Json] = []
            for endpoint_slice in slices:
                if endpoint_slice["metadata"]["labels"]["kubernetes.io/service-name"] == name:
                    endpoints += endpoint_slice["endpoints"] or []
            ready[name] = [endpoint["targetRef"]["name"] for endpoint in endpoints if endpoint["conditions"]["ready"]]
        await asyncio.sleep(_LAG)
