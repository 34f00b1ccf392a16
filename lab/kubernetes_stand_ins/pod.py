"""The life of a pod of one container, under podman. Its network has only loopback."""

import asyncio
import json
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

from lab import containers

Json = dict[str, Any]


async def podman(*words: str) -> str:
    """The output of a command that must succeed."""
    process = await asyncio.create_subprocess_exec("podman", *words, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    output = (await process.communicate())[0].decode(errors="replace")
    if process.returncode:
        raise ChildProcessError(output.strip())
    return output


def _options(spec: Json) -> Iterator[str]:
    (container,) = spec["containers"]
    paths = {each["name"]: each["hostPath"]["path"] for each in spec.get("volumes", ()) if "projected" not in each}
    for mount in container.get("volumeMounts", ()):
        if mount["name"] in paths:  # the account's token is left out
            yield f"--volume={paths[mount['name']]}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"
    yield from (f"--env={each['name']}={each['value']}" for each in container.get("env", ()))
    yield from [f"--entrypoint={json.dumps(container['command'])}"] if "command" in container else []
    yield from (container["image"], *container.get("args", ()))


@dataclass
class Pod:
    spec: Json
    report: Callable[[Json], Awaitable[None]]  # writes its status
    leaving: asyncio.Future[int] = field(default_factory=asyncio.Future)  # gives the grace period
    runs: list[str] = field(default_factory=list)  # the id of each run's container
    _pid: int = 0
    _last: Json = field(default_factory=dict)

    @property
    def _container(self) -> Json:
        return dict(self.spec["containers"][0])

    async def live(self) -> None:
        """Returns once the pod is deleted, and its containers are gone."""
        for restarts in count():
            ended = await self._run()
            if self.leaving.done() or self.spec["restartPolicy"] == "Never":
                await self._say({"terminated": ended}, "Failed" if ended["exitCode"] else "Succeeded")
                break
            self._last = {"terminated": ended}
            await self._say({"waiting": {"reason": "CrashLoopBackOff"}})
            await asyncio.wait([self.leaving], timeout=min(10 * 2**restarts, 300))
            if self.leaving.done():
                break
        await self.leaving
        await podman("rm", *self.runs)

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        with containers.in_network(f"/proc/{self._pid}/ns/net"):
            connected = socket.create_connection(("127.0.0.1", port), timeout=5)
        return await asyncio.open_connection(sock=connected)

    async def _say(self, state: Json, phase: str = "Running", ready: bool = False) -> None:
        names = {key: self._container[key] for key in ("name", "image")}
        own = {"state": state, "lastState": self._last, "ready": ready, "restartCount": len(self.runs) - 1}
        conditions = [{"type": "Ready", "status": str(ready)}]
        if ready:  # minReadySeconds counts from here
            conditions[0]["lastTransitionTime"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        await self.report({"phase": phase, "conditions": conditions, "containerStatuses": [names | own]})

    async def _run(self) -> Json:
        """One run of the container, and how it ended."""
        self.runs.append((await podman("create", "--pull=never", *_options(self.spec))).split()[-1])
        try:
            await podman("start", self.runs[-1])
        except ChildProcessError as error:
            return {"exitCode": 128, "reason": "StartError", "message": str(error)}
        self._pid = int(await podman("inspect", "--format={{.State.Pid}}", self.runs[-1]))
        await self._say({"running": {}})
        async with asyncio.TaskGroup() as tasks:
            exited, probing = tasks.create_task(podman("wait", self.runs[-1])), tasks.create_task(self._probe())
            events: list[asyncio.Future[Any]] = [exited, probing, self.leaving]
            await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
            probing.cancel()
            if not exited.done():
                await self._stop()
        status = int(exited.result())
        return {"exitCode": status, "reason": "Error" if status else "Completed"}

    async def _probe(self) -> None:
        """Keeps the pod's readiness up to date. Returns only if the start-up probe gives up."""
        if probe := self._container.get("startupProbe", {}):
            for _ in range(probe["failureThreshold"]):
                if await self._passes(probe, probe["timeoutSeconds"]):
                    break
                await asyncio.sleep(probe["periodSeconds"])
            else:
                return
        probe, ready, failures = self._container.get("readinessProbe", {}), False, 0
        while True:
            failures = 0 if not probe or await self._passes(probe, probe["timeoutSeconds"]) else failures + 1
            if ready != (now := not failures or (ready and failures < probe["failureThreshold"])):
                await self._say({"running": {}}, ready=(ready := now))
            await asyncio.sleep(probe["periodSeconds"] if probe else 10)

    async def _passes(self, handler: Json, seconds: float) -> bool:
        """Runs a probe or a hook."""
        with suppress(OSError):  # which includes a command that fails, and the timeout
            async with asyncio.timeout(seconds):
                if "sleep" in handler:
                    await asyncio.sleep(handler["sleep"]["seconds"])
                elif "exec" in handler:
                    await podman("exec", self.runs[-1], *handler["exec"]["command"])
                else:
                    reader, writer = await self.connect(handler["httpGet"]["port"])
                    writer.write(f"GET {handler['httpGet']['path']} HTTP/1.0\r\n\r\n".encode())
                    answer = await reader.read()
                    writer.close()
                    return answer.startswith(b"HTTP/1.1 2")
            return True
        return False

    async def _stop(self) -> None:
        """The stop hook, then SIGTERM, and SIGKILL when the grace period is over."""
        grace = self.leaving.result() if self.leaving.done() else self.spec["terminationGracePeriodSeconds"]
        deadline = time.monotonic() + grace
        if hook := self._container.get("lifecycle", {}).get("preStop"):
            await self._passes(hook, grace)
        await podman("stop", f"--time={max(2, round(deadline - time.monotonic()))}", self.runs[-1])
