"""Choose and send the gate's requests.

With the standard service's flags, the gate of a node after the canary must take no more than about a minute.
"""

from __future__ import annotations

import enum
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Callable, Sequence

from .._base.vocabulary import Gap
from . import clients, exact, rows, timing
from .asker import AT_ONCE, Asker
from .records import Baseline, Reply, is_refusal
from .replies import Completion
from .row import Row
from .safety import UnsafeRequests
from .site import SitePrompt
from .survey import Survey, Values
from .texts import Text, Texts, lengths, timed_length

# Each is under eight tokens even at one for each character, so it fills no cache block and can't hit the cache.
SHORT = "Once"
OTHERS = ("1, 2,", "def")
REPEATED_TEXT = "the repeated text"  # the name of the smoke test's fixed prompt, whose length depends on the flags
_CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name a river."}]
_STREAM_WITH_USAGE: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}}
_CHEAP_S = 1.5  # seconds. Prompts longer than the chunk size requires are sent only if expected to take less
_SLOW_PREFILL = 50  # prompt tokens a second, as under Triton's interpreter. A BI-V100 does about 600
_PAUSES = (1, 4)  # seconds before each further try of what was too slow
_LONG_PROMPT_TOPICS = ("chat", "cached", "decode", "long_decode")
_ALL_TOPICS = (*_LONG_PROMPT_TOPICS, "completions", "sampling", "stop_string", "streaming", "together", "survey")
_NOT_GENERATING = "the server doesn't generate text"


class Scope(enum.Enum):
    """How much of the survey a server gets."""

    LATER_WAVE = enum.auto()  # only a few rows, for a node after the canary
    IN_SERVICE = enum.auto()  # for a server that has traffic: no rows that may kill, and no requests at once
    WHOLE = enum.auto()


def repeated_text_name(length: int) -> str:
    return f"{REPEATED_TEXT} of {length:,} tokens"


@dataclass
class Questions:
    """Sends one server the requests of a smoke test, of a rollback's gate (the fixed prompts) or of a full gate.

    The replies are kept in `asker`. A pooling server is one that embeds, scores or classifies, and generates no text.
    """

    asker: Asker
    why_unsafe: UnsafeRequests  # for each kind of request, why it must not be sent, or "" if it may
    block: int  # tokens in a block of the KV cache
    chunk: int  # tokens in a chunk of a prefill
    known_engine: bool = True
    end_tokens: Sequence[int] = ()  # the ids of the model's end-of-text tokens
    limit: float = 0  # the tolerance for log-probabilities
    earlier: Baseline = field(default_factory=Baseline)  # the record with which the survey's replies are compared
    generates: bool = field(default=True, init=False)
    untried_risks: list[str] = field(default_factory=list, init=False)  # keys of requests that may kill

    @cached_property
    def texts(self) -> Texts:
        return Texts(self.asker)

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.asker, self.why_unsafe, Values(self.asker, self.end_tokens), self.limit, self.earlier.rows)

    @property
    def room(self) -> int:
        """The most tokens that a prompt may have, which leaves 16 of the server's length for the answer."""
        return self.asker.length - 16

    @property
    def safe_room(self) -> int:
        """The longest prompt from which a few tokens can safely be decoded."""
        return min(self.room, self.asker.settings.decode_limit - 8) if self.why_unsafe.long_decode else self.room

    def ask_smoke_test(self, reads_cache: bool, has_generated: bool = False) -> None:
        """Send the smoke test's requests, which are safe for a node that has traffic.

        `reads_cache` says that the server runs prefill_dispatch, whose workers record each read of the KV cache. It
        then gets four requests that cause such reads. Their answers have a few tokens, but a prompt may span several
        chunks. Any other server gets one short request.

        Unless the release is known to generate text (`has_generated`), it is first asked for an embedding. A server
        that gives one gets no completion.
        """
        if self._skip_unsafe_topics() or (not has_generated and self._mark_as_pooling_if(self.survey.embeds())):
            return
        if not reads_cache:
            self.asker.skip(
                "a server without prefill_dispatch gets one short request", "cached", gap=Gap.NOT_CONFIGURED
            )
            self._detect_pooling_server(self.asker.ask("completions", "a short prompt", "Hi", 1))
            return
        size = timed_length(self.chunk, self.block, self.asker.length - 8)
        # First, so that compiling a kernel isn't timed.
        if self._detect_pooling_server(
            self._ask_repeated_text(min(size, self.safe_room) if self.why_unsafe.long_decode else size)
        ):
            return
        fresh = self._ask_new_prompt(size, again=True)
        longer = (fresh + self.texts.repeated(2 * self.chunk + self.block + 3))[: self.safe_room]  # type: ignore[operator]
        self.asker.ask("completions", "a prompt of several chunks", longer, 2)

    def ask_fixed_prompts(self, last_good: Baseline) -> list[Reply]:
        """Send the fixed prompts, which every release gets, and the timed ones.

        Return the replies to the three short prompts and then to the long ones, with which later answers are compared.
        Return [] for a server that can't be asked for text. A pooling server gets its own rows here.
        """
        if self._skip_unsafe_topics():
            return []
        if self._mark_as_pooling_if(self.survey.embeds()):
            self.survey.ask(rows.POOLING)
            return []
        ask = self.asker.ask
        if not (self.known_engine or last_good.answers):
            hello = ask("completions", "a short prompt", "Hi", 1)
            if self._detect_pooling_server(hello):
                return []
            if not hello.got.usage:
                self.asker.skip(
                    "the server is no known engine, and its answer lacks OpenAI's `usage`", *_ALL_TOPICS, "usage"
                )
                return []
        first = ask("completions", f"the prompt {SHORT!r}", SHORT, min(40, self.room), compiles=True, fixed=True)
        if self._detect_pooling_server(first):
            return []
        short = [first, *(ask("completions", f"the prompt {prompt!r}", prompt, 8, fixed=True) for prompt in OTHERS)]
        if self.why_unsafe.long_prompt:
            # No long prompt can be timed, so this one-token answer gives the report its time to the first token.
            ask("completions", "a short prompt", "Hi", 1)
            return short
        self._ask_chats()
        needed, optional = lengths(self.chunk, self.safe_room)
        long = [self._ask_long_prompt(length) for length in needed]
        for length in optional:
            if long[-1].error or long[-1].seconds * length / len(long[-1].request["prompt"]) > _CHEAP_S:
                break
            long.append(self._ask_long_prompt(length))
        self._ask_timed_prompts(last_good)
        return short + long

    def _ask_timed_prompts(self, last_good: Baseline) -> None:
        """Send the prompt that is timed, and any others that are needed for a comparison with `last_good`.

        The timed prompt's length follows from the chunk size. If the last good release was timed at another length, a
        prompt of that length is sent too. A record of format 1 has only one answer, to the smoke test's repeated text,
        so that text is sent if `last_good` has an answer to it.
        """
        size = timed_length(self.chunk, self.block, self.asker.length - 8)
        self._ask_new_prompt(size, again=True)
        earlier_size = next(iter(last_good.first_token_s), size)
        if size not in last_good.first_token_s and earlier_size != size and earlier_size <= self.room:
            self._ask_new_prompt(earlier_size, again=False)
            if repeated_text_name(earlier_size) in last_good.answers:
                self._ask_repeated_text(earlier_size)
        if repeated_text_name(size) in last_good.answers:
            self._ask_repeated_text(size)

    def ask_full_gate(
        self, last_good: Baseline, site: Sequence[SitePrompt], scope: Scope, is_old: bool = False
    ) -> None:
        """Send the requests of the full gate. `site` has the prompts of `bi100_gate_prompts`.

        `is_old` says that this is the server about to be replaced, whose replies become the baseline for the next one.
        """
        asker = self.asker
        self._note_what_is_left_out(bool(site), scope)
        self.survey.twice = is_old and scope is Scope.WHOLE
        fixed_replies = self.ask_fixed_prompts(last_good)
        if not self.generates:
            return
        short_prompts_answered = bool(fixed_replies) and not any(reply.error for reply in fixed_replies[:3])
        if short_prompts_answered:
            self._ask_in_other_ways(fixed_replies, scope is Scope.WHOLE and not is_old)
            self.time_again(last_good)
        if not self.why_unsafe.long_prompt:
            for prompt in site:
                request = {"temperature": 0, "max_tokens": 64, **prompt.request}
                asker.keep(asker.send(Reply("site_prompts", f"your prompt `{prompt.name}`", request)))
        if fixed_replies and asker.settings.same_answers and not self.why_unsafe.long_prompt:
            exact.ask(asker, self.safe_room)
        if short_prompts_answered:
            self._send_survey(fixed_replies, last_good, scope)

    def _note_what_is_left_out(self, has_site_prompts: bool, scope: Scope) -> None:
        """Note the reason for each check that this gate sends no requests for, so that the report can give it."""
        skip = self.asker.skip
        if self.why_unsafe.long_prompt:
            skip(self.why_unsafe.long_prompt, "site_prompts", exact.TOPIC)
        if not has_site_prompts:
            skip("bi100_gate_prompts is empty", "site_prompts", gap=Gap.NOT_CONFIGURED)
        if not self.asker.settings.same_answers:
            skip("bi100_same_answers is off", exact.TOPIC, gap=Gap.NOT_CONFIGURED)
        if self.why_unsafe.any_prompt:
            skip(self.why_unsafe.any_prompt, "throughput")
        elif scope is not Scope.WHOLE:
            skip("only the canary is timed with several clients", "throughput", gap=Gap.USUAL)

    def _send_survey(self, fixed_replies: Sequence[Reply], last_good: Baseline, scope: Scope) -> None:
        """Send the survey's safe rows, and then the requests that may kill the server.

        Among the latter, those that an earlier server's death left untried go late, and those that killed it go last.
        So another death leaves as little as possible untried.
        """
        self.survey.chats = any(not reply.error for reply in self.asker.on("chat"))
        offered = [row for row in rows.GENERATING if row.every_wave or scope is not Scope.LATER_WAVE]
        risks: dict[str, Callable[[], object]] = {}
        if scope is not Scope.IN_SERVICE:
            risks[AT_ONCE] = partial(self._ask_together, fixed_replies, last_good, scope)
        if scope is Scope.WHOLE:
            risks = {**self._risky_senders(rows.GENERATING), **risks, **self._risky_senders(rows.BATCHES)}
        self.untried_risks = list(risks)
        self.survey.ask(row for row in offered if not row.may_kill)
        fatal = {*last_good.fatal, *(key.rpartition(".stream")[0] for key in last_good.fatal)}
        for key in sorted(risks, key=lambda key: (key in fatal, key in last_good.unreached)):
            risks[key]()
            if key == AT_ONCE or key in self.asker.records:
                self.untried_risks.remove(key)

    def _risky_senders(self, candidates: Sequence[Row]) -> dict[str, Callable[[], object]]:
        """Return a function for each row and route that may kill a server, which sends it. The key is the request's."""
        return {
            row.name_on(route): partial(self.survey.ask, [replace(row, routes=(route,))])
            for row in candidates
            for route in row.routes
            if row.may_kill
        }

    def time_again(self, last_good: Baseline) -> None:
        """Repeat each timed request that was too slow, after a pause, so that one slow moment doesn't fail a release.

        A measure is given up once one of its requests has used all its retries and is still too slow.
        """
        asker = self.asker
        for measure in (timing.first_token, timing.token_time, timing.cache_saving):
            tries: Counter[str] = Counter()
            while slow := [timed for timed in measure(asker.replies, last_good, asker.settings) if timed.excess > 1]:
                what, reply = min((timed.what, timed.reply) for timed in slow)
                if tries[what] == len(_PAUSES):
                    break
                time.sleep(_PAUSES[tries[what]])
                tries[what] += 1
                request = dict(reply.request)
                if measure is timing.first_token:
                    request["prompt"] = self.texts.jumble(len(request["prompt"]), seed=None)
                asker.keep(asker.send(Reply(measure.__name__, reply.about, request)))

    @property
    def _prefills_slowly(self) -> bool:
        """Whether the first uncached prompt was processed at fewer than `_SLOW_PREFILL` tokens a second."""
        return any(
            len(reply.request["prompt"]) < _SLOW_PREFILL * reply.seconds for reply in self.asker.on("cached")[:1]
        )

    def _ask_in_other_ways(self, fixed_replies: Sequence[Reply], canary: bool) -> None:
        """Ask for streamed, sampled and decoded answers, which the checks compare with answers got in another way."""
        first = fixed_replies[0]
        long = [reply for reply in fixed_replies[3:] if not reply.error]
        is_slow = self._prefills_slowly
        self.asker.ask("streaming", first.about, SHORT, 32, against=first.got, **_STREAM_WITH_USAGE)
        self._ask_sampled(first)
        if self.why_unsafe.long_prompt:
            return
        self._ask_decode_and_prefill("decode", self.texts.jumble(20), 32, checked=(14, 32))
        for reply in long[-1:]:
            self._ask_decode_and_prefill("decode", reply.request["prompt"], 3, checked=[3] if is_slow else [2, 3])
        self._decode_past_the_limit(canary, is_slow)

    def _skip_unsafe_topics(self) -> bool:
        """Note the topics whose requests are unsafe for this server, and return whether every request is."""
        if self.why_unsafe.long_prompt:
            self.asker.skip(self.why_unsafe.long_prompt, *_LONG_PROMPT_TOPICS)
        if self.why_unsafe.any_prompt:
            self.asker.skip(self.why_unsafe.any_prompt, *_ALL_TOPICS)
        return bool(self.why_unsafe.any_prompt)

    def _mark_as_pooling_if(self, has_numbers: bool) -> bool:
        """Return `has_numbers`, which says that the server gave embeddings or scores, and so generates no text.

        If it did, also drop the replies so far, and skip all checks that need generated text.
        """
        if has_numbers:
            self.generates = False
            self.asker.replies.clear()
            topics = (*_ALL_TOPICS, "usage", "site_prompts", "throughput", exact.TOPIC)
            self.asker.skip(_NOT_GENERATING, *topics, gap=Gap.NOT_CONFIGURED)
        return has_numbers

    def _detect_pooling_server(self, completion: Reply) -> bool:
        """Return whether the server refused this completion because it is a pooling server.

        After a refusal, this sends the pooling rows. If any gives embeddings or scores, the server is marked as
        pooling.
        """
        if not (is_refusal(completion.status) or completion.status == 501):
            return False
        self.survey.ask(rows.POOLING)
        return self._mark_as_pooling_if(self.survey.has_numbers())

    def _ask_repeated_text(self, length: int) -> Reply:
        return self.asker.ask(
            "completions", repeated_text_name(length), self.texts.repeated(length), 4, compiles=True, fixed=True
        )

    def _ask_long_prompt(self, length: int) -> Reply:
        about = f"the prompt of {length:,} tokens"
        prompt = self.texts.jumble(length)
        return self.asker.ask("completions", about, prompt, 6, compiles=True, fixed=True, **self._streamed_if_safe())

    def _streamed_if_safe(self) -> dict[str, Any]:
        """Return the fields that stream a long prompt's answer. If that is unsafe, note why and return {}."""
        if self.why_unsafe.long_stream:
            self.asker.skip(self.why_unsafe.long_stream, "long_stream")
        return {} if self.why_unsafe.long_stream else _STREAM_WITH_USAGE

    def _ask_new_prompt(self, length: int, again: bool) -> Text:
        """Send a random prompt that no cache has, and return it. With `again`, repeat it to hit the cache."""
        about = f"a new prompt of {length:,} tokens"
        prompt = self.texts.jumble(length, seed=None)
        fresh = self.asker.ask("cached", about, prompt, 1)
        if again and not fresh.error:
            self.asker.ask("cached", about, prompt, 1, against=fresh.got)
        return prompt

    def _ask_chats(self) -> None:
        """Send a chat, and the same with a longer system message if the template takes one.

        If the system message is refused, send the chat without it. Also note in the survey whether the template adds
        the date.
        """
        asker = self.asker
        if asker.length < 256:
            asker.skip("the server's length leaves no room for a template", "chat")
            return
        # Some templates put today's date into the prompt.
        dated = time.strftime("%Y") in asker.detokenize(asker.tokenize(messages=_CHAT))
        self.survey.dated = dated
        for about, messages in (("the chat", _CHAT), ("the chat without a system message", _CHAT[1:])):
            reply = asker.send(asker.question("chat", about, messages, 8, fixed=not dated))
            if reply.status != 400:
                break
            asker.skip(reply.error.rstrip("."), "chat_template")
        if reply.status == 400 and "chat template" in reply.error:
            asker.skip("the model has no chat template", "chat", gap=Gap.NOT_CONFIGURED)
        elif not asker.keep(reply).error and messages is _CHAT:
            longer = [{"role": "system", "content": "Be brief and kind."}, _CHAT[1]]
            asker.ask("chat", "a chat with a longer system message", longer, 1, scored=False)

    def _ask_sampled(self, first: Reply) -> None:
        """Send sampled requests: one with a seed of its own, and two that share another."""

        def sample(seed: int, **options: object) -> str:
            settings: dict[str, Any] = {"temperature": 1, "top_p": 1, "top_k": -1, "seed": seed, **options}
            return self.asker.ask("sampling", "a sampled answer", SHORT, 6, against=first.got, **settings).got.text

        sample(1, top_p=0.95, top_k=50)
        if sample(2) != sample(2):  # kernels that aren't deterministic may tip one draw, but hardly two
            sample(3)
            sample(3)

    def _ask_together(self, fixed: Sequence[Reply], last_good: Baseline, scope: Scope) -> None:
        """Send earlier prompts again, all at once. In the whole survey, also measure the throughput.

        Each short prompt is also streamed three times, to catch a fault that hits only some streams.
        """
        long = [] if self._prefills_slowly else [reply for reply in fixed[3:] if not reply.error]
        alone = [*fixed[:3], *long[:1]]

        def again(reply: Reply, topic: str, tokens: int, **options: Any) -> Reply:
            prompt = reply.request["prompt"]
            tokens = min(tokens, reply.request["max_tokens"])
            return self.asker.question(topic, reply.about, prompt, tokens, against=reply.got, **options)

        streams = [again(reply, "streaming", 3, scored=False, stream=True) for reply in alone[:3]] * 3
        questions = [*(again(reply, "together", 8) for reply in alone), *streams]
        penalized = self.asker.records.get("frequency_penalty")
        if penalized and not penalized.error:  # add a request whose extreme settings must not leak into the others
            settings = {"temperature": 2, "frequency_penalty": -2, "logit_bias": self.survey.values.filled({"$x": 20})}
            questions.append(self.asker.question("together", "a sampled answer", SHORT, 8, scored=False, **settings))
        if not self.asker.send_at_once(questions):
            self.asker.skip(self.asker.unasked["together"], "throughput")
        elif scope is Scope.WHOLE:
            clients.ask(self.asker, last_good, _PAUSES)

    @cached_property
    def _only_known_tokens(self) -> dict[str, Any]:
        """Return the fields that keep an answer to tokens which can be sent back as a prompt."""
        ids = sorted(self.texts.ids.values())
        if not ids:
            return {}
        asker = self.asker
        allowed: dict[str, Any] = {"allowed_token_ids": ids}
        got = asker.send(asker.question("decode", "an answer of known tokens", SHORT, 3, **allowed)).got
        if got.tokens and self.texts.continued(prompt=[], got=got, count=3) is None:
            # The field was ignored, as it is by SGLang, so use a bias. That isn't the first choice, because vLLM 0.6.3
            # adds a bias in half precision, which rounds the logits.
            return {"logit_bias": {str(token): 100 for token in ids}}
        return allowed

    def _ask_decode_and_prefill(self, topic: str, prompt: Text, tokens: int, checked: Sequence[int]) -> None:
        """Decode `tokens` tokens, and then get some of them again from a prefill, so that the two can be compared.

        `checked` has the positions of those tokens, from 1. For each, the prompt is extended by the answer up to that
        token. The reply is compared only if the server counts the expected number of prompt tokens.
        """
        asker = self.asker
        about = f"a decode from {len(prompt):,} tokens"
        known = self._only_known_tokens
        got = asker.ask(topic, about, prompt, tokens, compiles=True, **known, **self._streamed_if_safe()).got
        for number in (number for number in checked if number <= len(got.tokens)):
            if longer := self.texts.continued(prompt, got, number - 1):
                reply = asker.send(asker.question(topic, about, longer, 1, **known))
                has_expected_length = reply.got.usage and got.usage and reply.got.usage[0] == got.usage[0] + number - 1
                decoded = Completion(text="", tokens=got.tokens[number - 1 : number])
                asker.keep(replace(reply, against=decoded if has_expected_length else None))

    def _decode_past_the_limit(self, canary: bool, is_slow: bool) -> None:
        """Decode past bi100_decode_limit, or note why not."""
        length = self.asker.settings.decode_limit + 3
        if not canary:
            self.asker.skip("only the canary decodes past bi100_decode_limit", "long_decode", gap=Gap.USUAL)
        elif length > self.room:
            reason = "the server's length doesn't reach past bi100_decode_limit"
            self.asker.skip(reason, "long_decode", gap=Gap.NOT_CONFIGURED)
        elif is_slow:
            self.asker.skip(f"the server prefills fewer than {_SLOW_PREFILL} tokens a second", "long_decode")
        elif self.why_unsafe.long_decode or not self.texts.token_ids:
            self.asker.skip(
                self.why_unsafe.long_decode or "without /tokenize, a prompt's length is unknown", "long_decode"
            )
        else:
            self._ask_decode_and_prefill("long_decode", self.texts.jumble(length), 6, checked=(2, 6))
