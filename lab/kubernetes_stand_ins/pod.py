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
    """Run a command of podman that must succeed, and return its output."""
    process = await asyncio.create_subprocess_exec("podman", *words, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    output = (await process.communicate())[0].decode(errors="replace")
    if process.returncode:
        raise ChildProcessError(output.strip())
    return output


def _options(spec: Json) -> Iterator[str]:
    """Yield the arguments of `podman create` for a pod's container."""
    (container,) = spec["containers"]
    volumes = [volume for volume in spec.get("volumes", ()) if "projected" not in volume]
    paths = {volume["name"]: volume["hostPath"]["path"] for volume in volumes}
    for mount in container.get("volumeMounts", ()):
        if mount["name"] in paths:  # the account's token is left out
            yield f"--volume={paths[mount['name']]}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"
    for variable in container.get("env", ()):
        yield f"--env={variable['name']}={variable['value']}"
    if "command" in container:
        yield f"--entrypoint={json.dumps(container['command'])}"
    yield container["image"]
    yield from container.get("args", ())


@dataclass
class Pod:
    spec: Json
    report: Callable[[Json], Awaitable[None]]  # writes its status
    # Set to the grace period once the pod is deleted.
    leaving: asyncio.Future[int] = field(default_factory=asyncio.Future)
    runs: list[str] = field(default_factory=list)  # the id of each run's container
    _pid: int = 0
    _last: Json = field(default_factory=dict)

    @property
    def _container(self) -> Json:
        return dict(self.spec["containers"][0])

    async def live(self) -> None:
        """Run the container, and again whenever it ends. Return once the pod is deleted and its containers are gone."""
        for restarts in count():
            ended = await self._run()
            if self.leaving.done() or self.spec["restartPolicy"] == "Never":
                await self._report_state({"terminated": ended}, "Failed" if ended["exitCode"] else "Succeeded")
                break
            self._last = {"terminated": ended}
            await self._report_state({"waiting": {"reason": "CrashLoopBackOff"}})
            await asyncio.wait([self.leaving], timeout=min(10 * 2**restarts, 300))
            if self.leaving.done():
                break
        await self.leaving
        await podman("rm", *self.runs)

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Open a connection to a port inside the pod's network."""
        with containers.in_network(f"/proc/{self._pid}/ns/net"):
            connected = socket.create_connection(("127.0.0.1", port), timeout=5)
        return await asyncio.open_connection(sock=connected)

    async def _report_state(self, state: Json, phase: str = "Running", ready: bool = False) -> None:
        """Report the pod's status, with this state of its container."""
        names = {key: self._container[key] for key in ("name", "image")}
        container_status = {"state": state, "lastState": self._last, "ready": ready, "restartCount": len(self.runs) - 1}
        conditions = [{"type": "Ready", "status": str(ready)}]
        if ready:  # minReadySeconds counts from here
            conditions[0]["lastTransitionTime"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        await self.report({"phase": phase, "conditions": conditions, "containerStatuses": [names | container_status]})

    async def _run(self) -> Json:
        """Run the container once, and return how it ended."""
        self.runs.append((await podman("create", "--pull=never", *_options(self.spec))).split()[-1])
        try:
            await podman("start", self.runs[-1])
        except ChildProcessError as error:
            return {"exitCode": 128, "reason": "StartError", "message": str(error)}
        self._pid = int(await podman("inspect", "--format={{.State.Pid}}", self.runs[-1]))
        await self._report_state({"running": {}})
        async with asyncio.TaskGroup() as tasks:
            exited = tasks.create_task(podman("wait", self.runs[-1]))
            probing = tasks.create_task(self._probe())
            events: list[asyncio.Future[Any]] = [exited, probing, self.leaving]
            await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
            probing.cancel()
            if not exited.done():
                await self._stop()
        status = int(exited.result())
        return {"exitCode": status, "reason": "Error" if status else "Completed"}

    async def _probe(self) -> None:
        """Run the container's start-up probe, and then its readiness probe again and again, reporting each change.

        This returns only if the start-up probe fails too often, after which the container is stopped.
        """
        if probe := self._container.get("startupProbe", {}):
            for _ in range(probe["failureThreshold"]):
                if await self._passes(probe, probe["timeoutSeconds"]):
                    break
                await asyncio.sleep(probe["periodSeconds"])
            else:
                return
        probe = self._container.get("readinessProbe", {})
        ready = False
        failures = 0
        while True:
            passed = not probe or await self._passes(probe, probe["timeoutSeconds"])
            failures = 0 if passed else failures + 1
            ready_now = passed or (ready and failures < probe["failureThreshold"])
            if ready_now != ready:
                ready = ready_now
                await self._report_state({"running": {}}, ready=ready)
            await asyncio.sleep(probe["periodSeconds"] if probe else 10)

    async def _passes(self, handler: Json, seconds: float) -> bool:
        """Run a probe or a hook, and return whether it succeeded in time."""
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
        """Run the stop hook, then send SIGTERM, and SIGKILL when the grace period is over."""
        grace = self.leaving.result() if self.leaving.done() else self.spec["terminationGracePeriodSeconds"]
        deadline = time.monotonic() + grace
        if hook := self._container.get("lifecycle", {}).get("preStop"):
            await self._passes(hook, grace)
        await podman("stop", f"--time={max(2, round(deadline - time.monotonic()))}", self.runs[-1])
