"""Watch the canary's live traffic from the balancer's host, which reaches both HAProxy and the servers."""

from __future__ import annotations

import contextlib
import time
from dataclasses import asdict, dataclass, field
from typing import Any, Dict, Mapping, Sequence

from .._balancers.haproxy import HAProxy
from .._base import waiting
from .._base.errors import Failure
from .._gate import soak
from .._gate.judging import Finding
from .._gate.soak import SoakSettings, Traffic
from .._serving.client import Client, total
from .._serving.settings import Trust

Weights = Dict[str, Dict[str, int]]  # by backend and server
_MAX_OLD_SERVERS = 8  # servers of the old release whose /metrics are read
_MAX_LOOKS = 600  # readings of the counters in one stage
_HISTOGRAMS = (  # the second name of each is that of newer releases
    "(?:vllm|sglang):time_to_first_token_seconds",
    "(?:vllm|sglang):(?:time_per_output_token|inter_token_latency)_seconds",
)
_ENDED = "(?:vllm|sglang):e2e_request_latency_seconds_count"


@dataclass(frozen=True)
class Soak:
    """What the action adds to the settings. Servers go by their names in HAProxy."""

    canaries: Sequence[str] = ()
    upgraded: Sequence[str] = ()  # the other servers that no longer run the old release
    usual: Weights = field(default_factory=dict)  # the weights from before the soak
    percents: Sequence[int] = ()  # the canaries' share in each stage
    percent: int = 100  # the canaries' share in this stage
    seconds: float = 0  # the length of this stage
    later_seconds: float = 0  # the total length of the later stages
    traffic: Mapping[str, Any] = field(default_factory=dict)  # the traffic that the earlier stages counted
    tls_pem: str = ""


def weights(proxy: HAProxy) -> Weights:
    """Return the weights of all servers in the backends that have this one.

    These are the configured weights, not the lower effective ones during HAProxy's slow start.
    """
    rows = proxy.stats()
    backends = [row["pxname"] for row in rows if row["svname"] == proxy.server]
    return {
        backend: {row["svname"]: int(row.get("uweight") or row["weight"]) for row in rows if row["pxname"] == backend}
        for backend in backends
    }


def lower(proxy: HAProxy, stage: Soak) -> bool:
    """Give the canaries this stage's share. Return whether a weight changed."""
    wanted = {backend: soak.shares(usual, stage.canaries, stage.percent) for backend, usual in stage.usual.items()}
    return _set(proxy, wanted)


def restore(proxy: HAProxy, stage: Soak) -> bool:
    """Restore the usual weights, and return whether any changed.

    A server whose weight the soak can't have set is left alone, since an operator has changed it.
    """
    current = weights(proxy)
    wanted = {
        backend: {
            server: weight
            for server, weight in usual.items()
            if current.get(backend, {}).get(server) in soak.possible_weights(usual, server, stage.percents)
        }
        for backend, usual in stage.usual.items()
    }
    return _set(proxy, wanted)


def _set(proxy: HAProxy, wanted: Weights) -> bool:
    """Set the weights that differ, and return whether any did. A server that has left its backend is skipped."""
    current = weights(proxy)
    changed = False
    for backend, servers in wanted.items():
        for server, weight in servers.items():
            if current.get(backend, {}).get(server, weight) != weight:
                proxy.set_weight(backend, server, weight)
                changed = True
    return changed


def watch(proxy: HAProxy, stage: Soak, settings: SoakSettings) -> tuple[list[Finding], dict[str, Any]]:
    """Watch one stage, and return the findings on this server and the traffic so far. It ends early if a canary fails.

    Weights are set only at the start of the stage, since the controller may have died by its end.
    """
    lower(proxy, stage)
    meter = _Meter(proxy, stage)
    end = time.monotonic() + stage.seconds
    interval = max(stage.seconds / _MAX_LOOKS, 0.5)
    while True:
        stage_left = max(end - time.monotonic(), 0)
        time.sleep(min(interval, stage_left))
        stage_ended = time.monotonic() >= end
        meter.look()
        left = max(end - time.monotonic(), 0) + stage.later_seconds
        waiting.say(f"{meter.canaries[proxy.server].requests} requests so far, {left:.0f} s left")
        by_canary = soak.judge(meter.canaries, meter.old, settings, ended=stage_ended and not stage.later_seconds)
        if stage_ended or any(finding.blocks for findings in by_canary.values() for finding in findings):
            return by_canary[proxy.server], meter.dump()


class _Meter:
    """Adds up the traffic of the canaries and of the old release's servers.

    It sums the counters' increases, because the counters restart when HAProxy is reloaded or a server restarts.
    """

    def __init__(self, proxy: HAProxy, stage: Soak) -> None:
        self.proxy = proxy
        self.upgraded = set(stage.upgraded)
        earlier = stage.traffic.get("canaries", {})
        self.canaries = {server: Traffic(**earlier.get(server, {})) for server in stage.canaries}
        self.old = Traffic(**stage.traffic.get("old", {}))
        self._last: dict[tuple[str, str], Sequence[float]] = {}
        # No host name is checked here: each node has checked its own, and we don't know the others' names.
        self._trust = Trust(stage.tls_pem)
        self._clients: dict[str, Client] = {}
        self.look()

    def dump(self) -> dict[str, Any]:
        canaries = {server: asdict(traffic) for server, traffic in self.canaries.items()}
        return {"canaries": canaries, "old": asdict(self.old)}

    def look(self) -> None:
        """Add the traffic since the last look, from HAProxy's counters and the servers' /metrics."""
        rows = self.proxy.stats()
        backends = {row["pxname"] for row in rows if row["svname"] == self.proxy.server}
        rows = [row for row in rows if row["pxname"] in backends and row["svname"] not in self.upgraded]
        addresses = {row["svname"]: row["addr"] for row in rows if row["status"].startswith(("UP", "no check"))}
        old = [server for server in addresses if server not in self.canaries][:_MAX_OLD_SERVERS]
        for row in rows:
            self._add(row["svname"], self._traffic_from_stats(row))
        for server in addresses.keys() & {*self.canaries, *old}:
            with contextlib.suppress(Failure, ValueError):
                self._add(server, self._traffic_from_metrics(server, addresses[server]))

    def _add(self, server: str, traffic: Traffic) -> None:
        if server in self.canaries:
            self.canaries[server] += traffic
        else:
            self.old += traffic

    def _gain(self, key: tuple[str, str], counters: Sequence[float]) -> list[float]:
        """Return what counters have gained since they were last read, which is zero if they have started again."""
        previous = self._last.get(key, counters)
        self._last[key] = counters
        if counters[0] < previous[0]:
            return [0] * len(counters)
        return [new - old for new, old in zip(counters, previous)]

    def _traffic_from_stats(self, row: Mapping[str, str]) -> Traffic:
        """Return the requests and errors that a row of HAProxy's statistics has gained."""
        counters = [int(row[name] or 0) for name in ("stot", "hrsp_5xx", "eresp", "econ", "wredis", "hrsp_4xx")]
        gains = self._gain((row["pxname"], row["svname"]), counters)
        requests, failed, broken, unconnected, sent_on, rejected = map(int, gains)
        # The 502 that HAProxy makes of a broken response may be among the 5xx too.
        return Traffic(requests, max(failed, broken) + unconnected + sent_on, rejected)

    def _traffic_from_metrics(self, server: str, address: str) -> Traffic:
        """Return a server's mean latencies since the last look, from its /metrics.

        Each look gives one sample, and only if a request has ended since the last. So one long request isn't counted
        many times.
        """
        host, _, port = address.rpartition(":")
        client = self._clients.setdefault(address, Client(host.strip("[]"), int(port), trust=self._trust))
        metrics = client.request("/metrics", timeout=2)[1].decode(errors="replace")
        names = [_ENDED, *(f"{name}_{part}" for name in _HISTOGRAMS for part in ("sum", "count"))]
        counters = [total(metrics, name) or 0 for name in names]
        previous = self._last.get(("", server))
        if previous and previous[0] == counters[0]:  # no request has ended
            return Traffic()
        _, first_sum, firsts, token_sum, tokens = self._gain(("", server), counters)
        first_token = [first_sum / firsts] if firsts else []
        per_token = [token_sum / tokens] if tokens else []
        return Traffic(requests=0, errors=0, rejections=0, first_token_s=first_token, token_s=per_token)
