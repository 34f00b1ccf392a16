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
_SCRAPED = 8  # servers of the old release whose /metrics are read
_LOOKS = 600
_HISTOGRAMS = (  # the second name of each is that of newer releases
    "(?:vllm|sglang):time_to_first_token_seconds",
    "(?:vllm|sglang):(?:time_per_output_token|inter_token_latency)_seconds",
)
_ENDED = "(?:vllm|sglang):e2e_request_latency_seconds_count"


@dataclass(frozen=True)
class Soak:
    """What the action adds to the settings. Servers go by their names in HAProxy."""

    canaries: Sequence[str] = ()
    upgraded: Sequence[str] = ()  # the others that don't run the old release
    usual: Weights = field(default_factory=dict)
    percents: Sequence[int] = ()  # the canaries' share in each stage
    percent: int = 100  # and in this one
    seconds: float = 0  # of this stage
    later_seconds: float = 0  # of those after it
    traffic: Mapping[str, Any] = field(default_factory=dict)  # of those before it
    tls_pem: str = ""


def weights(proxy: HAProxy) -> Weights:
    """Of all servers in the backends that have this one, as they were set, whatever a slow start makes of them."""
    rows = proxy.stats()
    backends = [row["pxname"] for row in rows if row["svname"] == proxy.server]
    return {
        backend: {row["svname"]: int(row.get("uweight") or row["weight"]) for row in rows if row["pxname"] == backend}
        for backend in backends
    }


def lower(proxy: HAProxy, asked: Soak) -> bool:
    """Give the canaries this stage's share. Return whether a weight changed."""
    wanted = {backend: soak.shares(usual, asked.canaries, asked.percent) for backend, usual in asked.usual.items()}
    return _set(proxy, wanted)


def restore(proxy: HAProxy, asked: Soak) -> bool:
    """Give back the usual weights, where a server still has one that the soak gave it. Any other is an operator's."""
    now = weights(proxy)
    wanted = {
        backend: {
            server: weight
            for server, weight in usual.items()
            if now.get(backend, {}).get(server) in soak.possible_weights(usual, server, asked.percents)
        }
        for backend, usual in asked.usual.items()
    }
    return _set(proxy, wanted)


def _set(proxy: HAProxy, wanted: Weights) -> bool:
    now = weights(proxy)
    changed = False
    for backend, servers in wanted.items():
        for server, weight in servers.items():
            if now.get(backend, {}).get(server, weight) != weight:
                proxy.set_weight(backend, server, weight)
                changed = True
    return changed


def watch(proxy: HAProxy, asked: Soak, settings: SoakSettings) -> tuple[list[Finding], dict[str, Any]]:
    """Watch one stage, and return the findings on this server and the traffic so far. It ends early if a canary fails.

    Weights are set only as it begins, since the controller may be gone by the time that it ends.
    """
    lower(proxy, asked)
    meter = _Meter(proxy, asked)
    end = time.monotonic() + asked.seconds
    while True:
        time.sleep(max(min(max(asked.seconds / _LOOKS, 0.5), end - time.monotonic()), 0))
        stage_ended = time.monotonic() >= end
        meter.look()
        left = max(end - time.monotonic(), 0) + asked.later_seconds
        waiting.say(f"{meter.canaries[proxy.server].requests} requests so far, {left:.0f} s left")
        found = soak.judge(meter.canaries, meter.old, settings, ended=stage_ended and not asked.later_seconds)
        if stage_ended or any(finding.blocks for findings in found.values() for finding in findings):
            return found[proxy.server], meter.dump()


class _Meter:
    """Adds up what the counters have gained. They start again when HAProxy is reloaded, or a server restarts."""

    def __init__(self, proxy: HAProxy, asked: Soak) -> None:
        self.proxy, self.upgraded = proxy, set(asked.upgraded)
        earlier = asked.traffic.get("canaries", {})
        self.canaries = {server: Traffic(**earlier.get(server, {})) for server in asked.canaries}
        self.old = Traffic(**asked.traffic.get("old", {}))
        self._last: dict[tuple[str, str], Sequence[float]] = {}
        self._trust = Trust(asked.tls_pem)  # each node has checked its own name, and we don't know the others'
        self._clients: dict[str, Client] = {}
        self.look()

    def dump(self) -> dict[str, Any]:
        return {"canaries": {server: asdict(each) for server, each in self.canaries.items()}, "old": asdict(self.old)}

    def look(self) -> None:
        rows = self.proxy.stats()
        backends = {row["pxname"] for row in rows if row["svname"] == self.proxy.server}
        rows = [row for row in rows if row["pxname"] in backends and row["svname"] not in self.upgraded]
        addresses = {row["svname"]: row["addr"] for row in rows if row["status"].startswith(("UP", "no check"))}
        old = [server for server in addresses if server not in self.canaries][:_SCRAPED]
        for row in rows:
            self._add(row["svname"], self._counted(row))
        for server in addresses.keys() & {*self.canaries, *old}:
            with contextlib.suppress(Failure, ValueError):
                self._add(server, self._timed(server, addresses[server]))

    def _add(self, server: str, traffic: Traffic) -> None:
        if server in self.canaries:
            self.canaries[server] += traffic
        else:
            self.old += traffic

    def _gain(self, key: tuple[str, str], now: Sequence[float]) -> list[float]:
        then, self._last[key] = self._last.get(key, now), now
        return [0] * len(now) if now[0] < then[0] else [new - old for new, old in zip(now, then)]

    def _counted(self, row: Mapping[str, str]) -> Traffic:
        now = [int(row[name] or 0) for name in ("stot", "hrsp_5xx", "eresp", "econ", "wredis", "hrsp_4xx")]
        requests, failed, broken, unconnected, sent_on, rejected = map(
            int, self._gain((row["pxname"], row["svname"]), now)
        )
        # The 502 that HAProxy makes of a broken response may be among the 5xx too.
        return Traffic(requests, max(failed, broken) + unconnected + sent_on, rejected)

    def _timed(self, server: str, address: str) -> Traffic:
        """One sample for each look at which a request has ended, so that one long request is one sample."""
        host, _, port = address.rpartition(":")
        client = self._clients.setdefault(address, Client(host.strip("[]"), int(port), trust=self._trust))
        metrics = client.request("/metrics", timeout=2)[1].decode(errors="replace")
        names = [_ENDED, *(f"{name}_{part}" for name in _HISTOGRAMS for part in ("sum", "count"))]
        now = [total(metrics, name) or 0 for name in names]
        if self._last.get(("", server), [None])[0] == now[0]:
            return Traffic()
        _, first_sum, firsts, token_sum, tokens = self._gain(("", server), now)
        return Traffic(0, 0, 0, [first_sum / firsts] if firsts else [], [token_sum / tokens] if tokens else [])
