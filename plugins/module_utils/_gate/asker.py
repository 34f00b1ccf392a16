"""Send the gate's requests, and keep every reply for the checks."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future, as_completed
from dataclasses import replace
from typing import Any, Callable, Dict, List, Sequence, Union

from .._base import waiting
from .._base.errors import Failure, SettingsError
from .._serving.client import Client, complaint
from . import replies
from .records import GateSettings, Reply
from .replies import Completion

Prompt = Union[str, List[int], List[Dict[str, str]]]  # text, token ids, or a chat's messages
_LOGPROBS = (10, 5, 2, 1, 0, None)  # --max-logprobs may allow fewer than the first


class Asker:
    """A request that fails is a reply like any other. Only a server that stops answering raises `Failure`.

    `waited` gives the seconds for which the server's threads have so far waited for a CPU.
    """

    def __init__(self, client: Client, settings: GateSettings, waited: Callable[[], float] = float) -> None:
        self.client, self.settings, self.waited = client, settings, waited
        self.replies: list[Reply] = []
        self.unasked: dict[str, str] = {}
        self._logprobs = list(_LOGPROBS)
        listing = client.json("/v1/models", timeout=settings.request_timeout)
        try:
            self.model: str = listing["data"][0]["id"]
            self.length: int = listing["data"][0].get("max_model_len") or 2048
        except (KeyError, IndexError, TypeError):
            raise Failure(f"/v1/models lists no model: {str(listing)[:300]}") from None

    def on(self, topic: str) -> list[Reply]:
        return [reply for reply in self.replies if reply.topic == topic]

    def skip(self, reason: str, *topics: str) -> None:
        self.unasked.update(dict.fromkeys(topics, reason))

    def question(
        self,
        topic: str,
        about: str,
        prompt: Prompt,
        tokens: int,
        *,
        fixed: bool = False,
        against: Completion | None = None,
        scored: bool = True,
        **options: object,
    ) -> Reply:
        """A greedy request for exactly `tokens`, not yet sent. `scored` asks for log-probabilities."""
        # Never `echo` or `prompt_logprobs`: either kills vLLM 0.6.3 on a cache hit.
        chat, top = isinstance(prompt[0], dict), self._logprobs[0] if scored else None
        scores = {} if top is None else {"logprobs": True, "top_logprobs": top} if chat else {"logprobs": top}
        neutral = {"temperature": 0, "repetition_penalty": 1, "ignore_eos": True}  # whatever the model's defaults are
        body = {"messages" if chat else "prompt": prompt, "max_tokens": tokens, **neutral, **scores, **options}
        return Reply(topic, about, body, fixed=fixed, against=against)

    def ask(self, topic: str, about: str, prompt: Prompt, tokens: int, compiles: bool = False, **options: Any) -> Reply:
        """`compiles` allows the time that a kernel's first launch may take."""
        while True:
            reply = self.send(self.question(topic, about, prompt, tokens, **options), compiles)
            if not (reply.status == 400 and "logprobs" in reply.error and self._logprobs[1:]):
                return self.keep(reply)
            del self._logprobs[0]

    def keep(self, reply: Reply) -> Reply:
        self.replies.append(reply)
        return reply

    def at_once(self, questions: Sequence[Reply]) -> None:
        """Raises at the first sign of a dead server, which may leave the other requests open for ever."""
        ends: list[Future[Reply]] = [Future() for _ in questions]
        start = threading.Barrier(len(questions))

        def send(number: int) -> None:
            start.wait()
            try:
                ends[number].set_result(self.send(questions[number], compiles=True))
            except Exception as error:
                ends[number].set_exception(error)

        for number in range(len(questions)):
            # A pool's threads would keep the module from ending while a request hangs.
            threading.Thread(target=send, args=[number], daemon=True).start()
        for end in as_completed(ends):
            end.result()
        self.replies += (end.result() for end in ends)

    def send(self, question: Reply, compiles: bool = False) -> Reply:
        waiting.say(f"asking for {question.about}, to check `{question.topic}`")
        path = "/v1/chat/completions" if "messages" in question.request else "/v1/completions"
        timeout = self.settings.request_timeout + (self.settings.compile_timeout if compiles else 0)
        status, waited, started = 0, self.waited(), time.monotonic()
        try:
            status, lines = self.client.lines(path, {"model": self.model, **question.request}, timeout)
            seconds, data = time.monotonic() - started, b"".join(line for _, line in lines)
            if status != 200:
                raise complaint(path, self.client.port, status, data)
            got = replies.streamed(lines) if question.request.get("stream") else replies.whole(data)
        except SettingsError:
            raise
        except Failure as failure:
            if time.monotonic() - started >= timeout or not self.client.healthy():
                raise Failure(f"The server stopped answering at {question.about}: {failure}") from None
            return replace(question, error=f"{str(failure).rstrip('.')}.", status=status)
        starved = min(max(self.waited() - waited, 0) / seconds, 1)
        return replace(question, got=got, seconds=seconds, starved=starved)

    def tokenize(self, **request: object) -> list[int]:
        """Empty where the server has no such route, which isn't one of OpenAI's."""
        return list(self._optional("/tokenize", request).get("tokens") or ())

    def detokenize(self, tokens: Sequence[int]) -> str:
        answer = self._optional("/detokenize", {"tokens": tokens})
        return str(answer.get("prompt") or answer.get("text") or "")  # vLLM's name, and SGLang's

    def _optional(self, path: str, request: dict[str, object]) -> dict[str, Any]:
        try:
            return dict(self.client.json(path, {"model": self.model, **request}, self.settings.request_timeout))
        except (Failure, TypeError, ValueError):
            return {}
