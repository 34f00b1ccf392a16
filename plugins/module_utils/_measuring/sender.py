"""Send a comparison's requests to one server, and time them."""

from __future__ import annotations

import itertools
import random
import threading
import time
from dataclasses import dataclass, replace
from typing import Any, Callable, Mapping, Sequence

from .._base import waiting
from .._base.errors import Failure, SettingsError
from .._serving.client import GENERATED, Client
from . import samples, work
from .samples import Sample
from .work import Pace, TimedRequest

_TEXT = (
    "A ferry crosses the sound twice each hour, carrying bread, letters, bicycles and now and then a piano. When fog "
    "closes in, the captain sounds his horn, counts the echoes from both cliffs, and steers by what he hears."
)
_FALLBACK_TOKEN_IDS = range(100, 160)  # for a server without /tokenize
_TOP = 5  # log-probabilities for each token, which tell how close two answers were where they part
_WARM_UP = TimedRequest("the warm-up", group="", kind=work.COLD, length=300, tokens=8, seed=1)
_CONSTRAINTS = ("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs")


class OutOfTime(Failure):
    """A request was still open at its deadline."""


@dataclass(frozen=True)
class Turn:
    """The samples from one turn. In a comparison, the releases take turns at answering the same requests."""

    samples: Sequence[Sample]
    seconds: float
    shared: bool  # other clients sent the server requests meanwhile


def is_constrained(body: Mapping[str, Any]) -> bool:
    """Return whether the request forces a grammar on its answer. Engines can't decode past a grammar's end."""
    has_format = (body.get("response_format") or {}).get("type", "text") != "text"
    must_call = body.get("tool_choice") not in (None, "none", "auto")
    return has_format or must_call or any(body.get(name) for name in _CONSTRAINTS)


class Sender:
    """Sends requests to one server, and returns a timed sample for each.

    A request that fails is a sample like any other. Only a server that stops answering raises `Failure`.

    `waited` gives the seconds for which the server has so far waited for a CPU. `decode_limit` is the context past
    which a decode may hang its card.

    `key` is the secret with which the answers' tokens are hashed.
    """

    def __init__(
        self,
        client: Client,
        key: str,
        timeout: float,
        waited: Callable[[], float] = lambda: 0.0,
        decode_limit: int | None = None,
    ) -> None:
        self.client = client
        self.key = key
        self.timeout = timeout
        self.waited = waited
        self.decode_limit = decode_limit
        self.asks_for_logprobs = True
        self._tokens_asked: list[int] = []  # the max_tokens of each request so far
        self._answered: list[TimedRequest] = []  # the workload's answered requests, which a burst may send again
        try:
            models = client.json("/v1/models", timeout=timeout)["data"]
            self.models = [model["id"] for model in models]
            self.limit: int = models[0].get("max_model_len") or 2048
        except (LookupError, TypeError):
            raise Failure("/v1/models lists no model.") from None
        text_ids = self._tokenize({"prompt": _TEXT})[1:]  # the first may be the start-of-text token
        self.token_ids = text_ids or list(_FALLBACK_TOKEN_IDS)  # from which prompts are drawn

    def warm_up(self) -> Pace:
        """Send a cold and a cached prompt so that kernels get compiled, and return a first estimate of the speed.

        If the first request fails, later ones no longer ask for log-probabilities.
        """
        request = replace(_WARM_UP, length=min(_WARM_UP.length, self.limit // 2))
        if self.send(request, self.timeout).error:
            self.asks_for_logprobs = False  # as with --max-logprobs 0
        self.send(request, self.timeout)
        sample = self.send(replace(request, seed=2), self.timeout)
        if not sample.first_token_s:
            raise Failure(f"The server can't be measured: a streamed completion failed, since {sample.error}.")
        return Pace(request.length, sample.first_token_s, sample.token_s or Pace.token_s)

    def send_decoy(self, text: str) -> None:
        """Send a made-up prompt as a completion and as a chat, to see whether the server logs it."""
        for body in ({"prompt": text}, {"messages": [{"role": "user", "content": text}]}):
            self.send(
                TimedRequest("a made-up prompt", group="", kind=work.COLD, length=len(text), tokens=1, body=body),
                self.timeout,
            )

    def measure(self, requests: Sequence[TimedRequest], seconds: float, chooses: bool) -> Turn:
        """Warm the server up, and then send the requests in order until `seconds` have passed.

        With `chooses`, skip each request that is expected to take more than its share of the remaining time.
        """
        self._tokens_asked.clear()
        generated_before = self.client.metric(GENERATED) or 0
        pace = self.warm_up()
        started = time.monotonic()
        samples_by_name: dict[str, Sample] = {}
        for number, request in enumerate(requests, 1):
            seconds_left = started + seconds - time.monotonic()
            if seconds_left <= 0:
                break
            if request.after and request.after not in samples_by_name:
                continue
            if request.resends and not self._answered:
                continue
            if chooses and not work.fits(request, pace, seconds_left):
                continue
            waiting.say(f"{request.name} ({number} of {len(requests)})")
            try:
                sample = self.send(request, seconds_left)
            except OutOfTime:
                self.send(replace(_WARM_UP, name=request.name, length=4), self.timeout)  # raises if it has hung
                break
            samples_by_name[request.name] = sample
            if request.body and not sample.error:
                self._answered.append(request)
            if request.kind == work.COLD and sample.first_token_s:
                pace = pace.learned(sample.prompt_tokens or request.length, sample.first_token_s, sample.token_s)
        spent = time.monotonic() - started
        generated = (self.client.metric(GENERATED) or 0) - generated_before
        return Turn(list(samples_by_name.values()), spent, shared=generated > 1.05 * sum(self._tokens_asked))

    def send(self, request: TimedRequest, timeout: float) -> Sample:
        """Send one request or one burst, and return its sample."""
        bodies = self._bodies(request)
        waited_before = self.waited()
        if request.kind == work.CROWD:
            sample = self._send_at_once(request.name, bodies, timeout)
        else:
            sample = self._send_streamed(request.name, bodies[0], timeout)
        if sample.error:
            return sample
        waited_seconds = max(self.waited() - waited_before, 0)
        return replace(sample, starved=min(waited_seconds / sample.seconds, 1))

    def _send_at_once(self, name: str, bodies: Sequence[Mapping[str, Any]], timeout: float) -> Sample:
        """Send the bodies at once, and return one sample for all of them."""
        results: list[Sample | Failure] = []

        def send(body: Mapping[str, Any]) -> None:
            try:
                results.append(self._send_streamed(name, body, timeout))
            except Failure as failure:
                results.append(failure)

        # A pool's threads would keep the module from ending while a request hangs.
        threads = [threading.Thread(target=send, args=[body], daemon=True) for body in bodies]
        started = time.monotonic()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        seconds = time.monotonic() - started
        tokens = 0
        for result in results:
            if isinstance(result, Failure):
                raise result
            if result.error:
                return result
            tokens += result.tokens
        return Sample(name, tokens=tokens, seconds=seconds)

    def _send_streamed(self, name: str, body: Mapping[str, Any], timeout: float) -> Sample:
        """Send one body and read its stream. Raise `Failure` only if the server no longer answers."""
        path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        self._tokens_asked.append(body["max_tokens"])
        status = 0
        started = time.monotonic()
        try:
            status, lines = self.client.lines(path, body, timeout)
            if status != 200:
                raise Failure(f"the server answered with status {status}")
            return samples.of_stream(name, lines, started, body["max_tokens"], self.key)
        except SettingsError:
            raise
        except Failure as failure:
            if time.monotonic() - started >= timeout:
                raise OutOfTime(f"The server gave no answer to {name} within {timeout:.0f} s.") from None
            if not self.client.healthy():
                raise Failure(f"The server stopped answering at {name}.") from None
            return Sample(name, error=str(failure).rstrip("."), status=status)

    def _bodies(self, request: TimedRequest) -> list[dict[str, Any]]:
        """Return a body for each of the request's clients. A burst that `resends` reuses the latest answered ones."""
        if not request.resends:
            return [self._body(request, client) for client in range(request.clients)]
        latest = itertools.islice(itertools.cycle(reversed(self._answered)), request.clients)
        return [
            self._body(replace(request, body=own.body, tokens=min(own.tokens, request.tokens)), 0) for own in latest
        ]

    def _body(self, request: TimedRequest, client: int) -> dict[str, Any]:
        """Return a greedy, streamed request for exactly its tokens, so that both releases do the same work."""
        body = dict(request.body or {"prompt": self._random_prompt(request, client), "repetition_penalty": 1})
        body.update(
            model=body["model"] if body.get("model") in self.models else self.models[0],
            max_tokens=self._safe_tokens(request, body),
            temperature=0,
            ignore_eos=not is_constrained(body),
            stream=True,
            stream_options={"include_usage": True},
        )
        if self.asks_for_logprobs and request.kind != work.CROWD:
            body.update({"logprobs": True, "top_logprobs": _TOP} if "messages" in body else {"logprobs": _TOP})
        return body

    def _random_prompt(self, request: TimedRequest, client: int) -> list[int]:
        return random.Random(f"{request.seed} {client}").choices(self.token_ids, k=request.length)

    def _safe_tokens(self, request: TimedRequest, body: Mapping[str, Any]) -> int:
        """Return how many tokens to ask for: the request's own number, or 1 if that would pass `decode_limit`.

        The first token comes from the prefill, so it is always safe.
        """
        if self.decode_limit is None:
            return request.tokens
        prompt = body.get("prompt")
        if isinstance(prompt, list):
            length = len(prompt)
        else:
            text = {name: body[name] for name in ("prompt", "messages") if name in body}
            length = len(self._tokenize(text)) or len(str(text).encode())
            length += len(str(body.get("tools") or ""))  # which /tokenize leaves out
        return request.tokens if length + request.tokens <= self.decode_limit else 1

    def _tokenize(self, request: Mapping[str, Any]) -> list[int]:
        """Return the request's token ids, or none if the server lacks /tokenize, which isn't OpenAI's."""
        try:
            return list(self.client.json("/tokenize", {"model": self.models[0], **request}, self.timeout)["tokens"])
        except (Failure, LookupError, TypeError):
            return []
