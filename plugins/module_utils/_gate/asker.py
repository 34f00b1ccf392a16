"""Send the gate's requests, and keep every reply for the checks."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import Future, as_completed
from dataclasses import replace
from typing import AbstractSet, Any, Callable, Dict, Iterator, List, Sequence, Union

from .._base import waiting
from .._base.errors import Failure, SettingsError
from .._base.vocabulary import Gap
from .._serving.client import Client, complaint
from . import replies
from .cpu import CpuTime
from .records import GateSettings, Recorded, Reply, is_refusal
from .replies import CHAT, COMPLETIONS, Completion

Prompt = Union[str, List[int], List[Dict[str, str]]]  # text, token ids, or a chat's messages
_LOGPROBS = (10, 5, 2, 1, 0, None)  # counts to ask for, in turn, since --max-logprobs may refuse the higher ones
# A greedy request, whatever the model's generation_config.json sets.
NEUTRAL = {"temperature": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0, "ignore_eos": True}
AT_ONCE = "together"  # the key of all requests that are sent at once
_WHY_WITHHELD = "it killed or hung the old server, or may kill and hasn't been tried on one"
_SHORT_REQUEST = 2000  # characters. Any server should answer a shorter request quickly


class Asker:
    """Sends the gate's requests to one server, and keeps the replies.

    A request that fails is returned as a reply with an `error`. Only a server that stops answering raises `Failure`. A
    "question" is a `Reply` that hasn't been sent yet, and its `topic` is the name of the check that it is for.

    `cpu_time` reads how long the server's threads have so far run, and waited for a CPU.
    """

    def __init__(self, client: Client, settings: GateSettings, cpu_time: Callable[[], CpuTime] = CpuTime) -> None:
        self.client = client
        self.settings = settings
        self.cpu_time = cpu_time
        self.replies: list[Reply] = []
        self.unasked: dict[str, str] = {}  # by topic, why it got no request
        self.gaps: dict[str, Gap] = {}  # by topic, whether going without requests is usual
        self.records: dict[str, Recorded] = {}  # the survey's results, by the request's name
        self.skipped_keys: AbstractSet[str] = frozenset()  # the keys of the requests that must not be sent
        self.withheld: list[str] = []  # those of `skipped_keys` that came up, and were left out
        self.generated = 0  # an upper bound on the tokens that the server has generated for us
        self.open: Sequence[Reply] = ()  # the requests in flight, or else the last ones that were
        self.open_since: float | None = None  # None while no request is in flight
        # Called with each failed request after which the server still answers.
        self.after_error: Callable[[Reply], object] = lambda reply: None
        self._given_up = False
        self._logprobs = list(_LOGPROBS)
        listing = client.json("/v1/models", timeout=settings.request_timeout)
        try:
            self.model: str = listing["data"][0]["id"]
            self.length: int = listing["data"][0].get("max_model_len") or 2048
        except (KeyError, IndexError, TypeError):
            raise Failure(f"/v1/models lists no model: {str(listing)[:300]}") from None

    @property
    def logprobs(self) -> int | None:
        """How many log-probabilities the server gives for a token, as far as is known."""
        return self._logprobs[0]

    @property
    def open_keys(self) -> tuple[str, ...]:
        """The keys of the requests to blame if the server dies now. Several at once share the key `AT_ONCE`."""
        return (AT_ONCE,) if len(self.open) > 1 else tuple(question.key for question in self.open)

    @property
    def open_are_short(self) -> bool:
        return all(len(str(question.request)) < _SHORT_REQUEST for question in self.open)

    def give_up(self) -> str:
        """Send nothing more to a server that has died. Returns a sentence on the requests that were open."""
        self._given_up = True
        counts = Counter(question.about for question in self.open)
        names = ", ".join(about if count == 1 else f"{about} ({count} times)" for about, count in counts.items())
        if len(self.open) > 1:
            return f" These {len(self.open)} requests were open at once: {names}."
        return f" The last request was {names}." if names else ""

    @staticmethod
    def scores(chat: bool, top: int | None) -> dict[str, Any]:
        """Return the fields that ask for log-probabilities."""
        if top is None:
            return {}
        return {"logprobs": True, "top_logprobs": top} if chat else {"logprobs": top}

    def on(self, topic: str) -> list[Reply]:
        """Return the kept replies on this topic."""
        return [reply for reply in self.replies if reply.topic == topic]

    def skip(self, reason: str, *topics: str, gap: Gap = Gap.UNUSUAL) -> None:
        """Note why these topics get no request. Their checks then report that reason."""
        self.unasked.update(dict.fromkeys(topics, reason))
        self.gaps.update(dict.fromkeys(topics, gap))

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
        """Return a greedy request for exactly `tokens`, not yet sent. `scored` asks for log-probabilities."""
        # Never `echo` or `prompt_logprobs` with a prompt of a cache block: either kills vLLM 0.6.3 on a cache hit.
        chat = isinstance(prompt[0], dict)
        scores = self.scores(chat, self.logprobs if scored else None)
        body = {"messages" if chat else "prompt": prompt, "max_tokens": tokens, **NEUTRAL, **scores, **options}
        return Reply(topic, about, body, fixed=fixed, against=against)

    def ask(self, topic: str, about: str, prompt: Prompt, tokens: int, compiles: bool = False, **options: Any) -> Reply:
        """Send a request, and keep its reply. `compiles` allows the time that a kernel's first launch may take.

        If the server refuses the number of log-probabilities, retry with fewer, and keep to that number from then on.
        """
        while True:
            reply = self.send(self.question(topic, about, prompt, tokens, **options), compiles)
            if not (reply.status == 400 and "logprobs" in reply.error and self._logprobs[1:]):
                return self.keep(reply)
            del self._logprobs[0]

    def keep(self, reply: Reply) -> Reply:
        """Store the reply for the checks, unless its request was withheld, and return it."""
        if reply.key not in self.withheld:
            self.replies.append(reply)
        return reply

    def withholds(self, question: Reply, key: str = "") -> bool:
        """Return whether this request must not be sent. If so, also note it in `withheld` and `unasked`."""
        key = key or question.key
        if key not in self.skipped_keys:
            return False
        self.unasked.setdefault(question.topic, _WHY_WITHHELD)
        if key not in self.withheld:
            self.withheld.append(key)
        return True

    @contextlib.contextmanager
    def in_flight(self, questions: Sequence[Reply]) -> Iterator[None]:
        """Mark these requests as in flight during the block, so that they are blamed if the server dies.

        A nested call changes nothing. If the block raises, the requests deliberately stay marked.
        """
        if self.open_since is not None:
            yield
            return
        self.open = questions
        self.open_since = time.monotonic()
        yield
        self.open_since = None

    def send_at_once(self, questions: Sequence[Reply]) -> bool:
        """Send the requests at the same time and keep their replies. Return False if such a burst is withheld.

        Raises at the first sign of a dead server, without waiting for the other requests, which may never end.
        """
        if self.withholds(questions[0], AT_ONCE):
            return False
        with self.in_flight(questions):
            answered = self._send_in_threads(questions)
        for reply in answered:
            self.keep(reply)
        return True

    def _send_in_threads(self, questions: Sequence[Reply]) -> list[Reply]:
        """Send each request from a thread of its own, and return the replies in the same order."""
        futures: list[Future[Reply]] = [Future() for _ in questions]
        start = threading.Barrier(len(questions))

        def send(number: int) -> None:
            """Wait until all threads are ready, send one request, and put its reply or exception in its future."""
            start.wait()
            try:
                futures[number].set_result(self.send(questions[number], compiles=True))
            except Exception as error:
                futures[number].set_exception(error)

        for number in range(len(questions)):
            # A pool's threads would keep the module from ending while a request hangs.
            threading.Thread(target=send, args=[number], daemon=True).start()
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]

    def send(self, question: Reply, compiles: bool = False) -> Reply:
        """Send a request and return its reply, without keeping it. A withheld request gives a reply with an error."""
        if self._given_up:
            raise Failure("The server has stopped answering.")
        if self.withholds(question):
            return replace(question, error=f"Not sent: {_WHY_WITHHELD}.", status=0)
        waiting.say(f"asking for {question.about}, to check `{question.topic}`")
        with self.in_flight([question]):
            reply = self._exchange(question, compiles)
        if reply.got.usage:
            self.generated += reply.got.usage[1]
        elif reply.status == 200:
            self.generated += int(question.request.get("max_tokens") or 16)
        return reply

    def _exchange(self, question: Reply, compiles: bool) -> Reply:
        """Send a request and read its answer. Raises only if the server has stopped answering, or refuses our key."""
        path = question.route or (CHAT if "messages" in question.request else COMPLETIONS)
        body = question.raw.encode() or {"model": self.model, **question.request}
        timeout = self.settings.request_timeout + (self.settings.compile_timeout if compiles else 0)
        status = 0
        data = b""
        got = Completion()
        cpu_before = self.cpu_time()
        started = time.monotonic()
        try:
            if question.hangs_up:
                status, lines = self.client.lines(path, body, timeout, hang_up=True)
            else:
                status, lines = self.client.lines(path, body, timeout)
            seconds = time.monotonic() - started
            data = b"".join(line for _, line in lines)
            if status != 200:
                raise complaint(path, self.client.port, status, data)
            if not question.hangs_up:
                got = replies.read(path, lines, bool(question.request.get("stream")))
        except Failure as failure:
            if isinstance(failure, SettingsError) and not question.row:  # a site may close some routes to our key
                raise
            if not is_refusal(status) and (time.monotonic() - started >= timeout or not self.client.healthy()):
                raise Failure(f"The server stopped answering: {failure}") from None
            error = f"{str(failure).rstrip('.')}."
            reply = replace(question, got=replies.fields_only(data), error=error, status=status)
            self.after_error(reply)
            return reply
        starved = self.cpu_time().starved_since(cpu_before)
        return replace(question, got=got, seconds=seconds, starved=starved)

    def tokenize(self, **request: object) -> list[int]:
        """Return the token ids, or none where the server lacks /tokenize, which isn't one of OpenAI's."""
        return list(self._call_optional_route("/tokenize", request).get("tokens") or ())

    def detokenize(self, tokens: Sequence[int]) -> str:
        answer = self._call_optional_route("/detokenize", {"tokens": tokens})
        return str(answer.get("prompt") or answer.get("text") or "")  # vLLM's name, and SGLang's

    def _call_optional_route(self, path: str, request: dict[str, object]) -> dict[str, Any]:
        """Return the JSON from a route that a server may lack, or {} if the call fails."""
        # If the server hangs here, the previous request has killed it, so that one stays marked as in flight.
        with self.in_flight(self.open), contextlib.suppress(Failure, TypeError, ValueError):
            return dict(self.client.json(path, {"model": self.model, **request}, self.settings.request_timeout))
        return {}
