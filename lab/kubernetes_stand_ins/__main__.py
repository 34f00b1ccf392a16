"""Be a cluster's one node, for the namespace `default`. Its arguments are the cluster's folder and the capacity."""

import asyncio
import json
import ssl
import sys
from functools import partial
from ipaddress import ip_network
from pathlib import Path

from aiohttp import ClientResponse, ClientSession, TCPConnector, web

from lab.kubernetes_stand_ins import proxy, streams
from lab.kubernetes_stand_ins.pod import Json, Pod

NODE = "node1"
PORT = 10250
PODS = "/api/v1/namespaces/default/pods"
_MERGE = {"Content-Type": "application/strategic-merge-patch+json"}
# Made-up addresses, since a Service lists only pods that have one. Nothing is sent to them.
_ADDRESSES = ip_network("10.88.0.0/16").hosts()


async def check(answer: ClientResponse) -> None:
    """Raise for a failed request to the API, unless the status is 404.

    Kubernetes deletes a pod at once if it has ended or is deleted by force, so this node may still ask about it.
    """
    if not answer.ok and answer.status != 404:
        raise RuntimeError(f"{answer.method} {answer.url}: {await answer.text()}")


async def listed(api: ClientSession, path: str) -> list[Json]:
    """Return the objects that the API lists at this path."""
    async with api.get(path) as answer:
        return list((await answer.json())["items"])


async def register(api: ClientSession, capacity: Json) -> None:
    """Add this node to the cluster, as ready and with this capacity."""
    status = {
        "capacity": capacity,
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": PORT}},
    }
    await (await api.post("/api/v1/nodes", json={"metadata": {"name": NODE}, "status": status})).read()


async def run_pods(api: ClientSession, pods: dict[str, Pod], tasks: asyncio.TaskGroup) -> None:
    """Run each pod that the scheduler has placed here, and tell it when it is deleted. Never return."""

    async def report(name: str, address: str, status: Json) -> None:
        document = {"status": {**status, "podIP": address, "podIPs": [{"ip": address}]}}
        await (await api.patch(f"{PODS}/{name}/status", json=document, headers=_MERGE)).read()

    async def live(name: str) -> None:
        await pods[name].live()
        await (await api.delete(f"{PODS}/{name}?gracePeriodSeconds=0")).read()

    while True:
        items = {item["metadata"]["name"]: item for item in await listed(api, PODS) if "nodeName" in item["spec"]}
        for name in items.keys() - pods.keys():
            pods[name] = Pod(items[name]["spec"], partial(report, name, str(next(_ADDRESSES))))
            tasks.create_task(live(name))
        for name, pod in pods.items():
            grace = items[name]["metadata"].get("deletionGracePeriodSeconds") if name in items else 0
            if grace is not None and not pod.leaving.done():
                pod.leaving.set_result(grace)
        await asyncio.sleep(0.5)


async def main(folder: Path, capacity: Json) -> None:
    config = json.loads((folder / "admin.json").read_text())
    cluster = config["clusters"][0]["cluster"]
    user = config["users"][0]["user"]
    trusting = TCPConnector(ssl=ssl.create_default_context(cafile=cluster["certificate-authority"]))
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(folder / "certs/apiserver.crt", folder / "certs/apiserver.key")

    pods: dict[str, Pod] = {}
    runner = web.AppRunner(streams.application(pods))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", PORT, ssl_context=serving).start()
    headers = {"Authorization": f"Bearer {user['token']}"}
    api = ClientSession(cluster["server"], connector=trusting, headers=headers, raise_for_status=check)
    async with api, asyncio.TaskGroup() as tasks:
        await register(api, capacity)
        tasks.create_task(proxy.serve(partial(listed, api), pods))
        await run_pods(api, pods, tasks)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), json.loads(sys.argv[2])))
