"""Send the survey's rows, and record the server's reply to each.

The survey is a table of requests of the kinds that clients send, and a row is one of them.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Iterable, Mapping, Sequence

from .._base.store import fingerprint
from .._serving.client import GENERATED
from . import comparison, rows
from .asker import NEUTRAL, Asker
from .records import Recorded, Reply
from .replies import CHAT, COMPLETIONS, Completion
from .row import Need, Row, miscount, unmet
from .safety import UnsafeRequests

_PROMPTS: dict[str, dict[str, Any]] = {
    COMPLETIONS: {"prompt": "Once"},
    CHAT: {"messages": [{"role": "user", "content": "Hi"}]},
}
_WITHOUT_A_TEMPLATE = (COMPLETIONS, "/detokenize", "/generate")
_SAME_ON_EVERY_CARD = ("/tokenize", "/detokenize", "/v1/messages/count_tokens")
_LIKELIEST = 5
_STOP_STRING = slice(6, 11)  # the characters of the plain answer that serve as a stop string
_HANG_UP_TOKENS = 80  # tokens that a client asks for before it hangs up
_FOLLOW_UP_TOKENS = 8  # tokens of each request after that


class UnknownValue(Exception):
    """A row needs a `$` value that can't be found out for this server, so the row isn't sent."""


class Values:
    """What the strings of a row that begin with `$` stand for on this server."""

    def __init__(self, asker: Asker, end_tokens: Sequence[int]) -> None:
        self.asker = asker
        self.known: dict[str, Any] = {"$many": min(_HANG_UP_TOKENS, asker.length - 16)}
        if end_tokens:
            self.known["$end"] = end_tokens[0]
        if len(end_tokens) > 1:
            self.known["$last_end"] = end_tokens[-1]

    @cached_property
    def tokens(self) -> dict[str, Any]:
        """The values that need the server's tokenizer. They are looked up when a row first needs one."""
        tokens: dict[str, Any] = {f"${letter}": token for letter, token in self._last_tokens("xyz").items()}
        if pieces := self._tokenized("龘")[-3:]:  # in most vocabularies, a token for each of its three bytes
            padded = [*pieces, pieces[0], pieces[0]]
            tokens.update(zip(("$byte1", "$byte2", "$byte3"), padded))
        # Left to itself, a model may use up a structured answer's tokens with white space, or with further items.
        biases = {**dict.fromkeys('{}[]":7', 50), ",": 25}
        tokens["$terse"] = {str(token): biases[mark] for mark, token in self._last_tokens(biases).items()}
        if "$x" in tokens:
            tokens["$too_long"] = [tokens["$x"]] * (self.asker.length + 1)
        return tokens

    def _tokenized(self, text: str) -> list[int]:
        return self.asker.tokenize(prompt=text, add_special_tokens=False)

    def _last_tokens(self, texts: Iterable[str]) -> dict[str, int]:
        """Return the last token of each text. A server without /tokenize gives none."""
        tokenized = {text: self._tokenized(text) for text in texts}
        return {text: tokens[-1] for text, tokens in tokenized.items() if tokens}

    def filled(self, value: Any) -> Any:
        """Return the value with each string that begins with `$` replaced, at any depth."""
        if isinstance(value, dict):
            return {str(self.filled(key)): self.filled(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.filled(inner) for inner in value]
        if not (isinstance(value, str) and value.startswith("$")):
            return value
        values = self.known if value in self.known else self.tokens
        if value not in values:
            raise UnknownValue(value)
        return values[value]


@dataclass
class Survey:
    """Sends rows to one server, and stores a record of each reply in `asker.records`.

    A row whose reply differs from the one in `earlier` is sent again, so that only a repeatable difference counts. With
    `twice`, every row is sent twice. That is for the old server, which can't be asked again once the new one is
    compared with it.
    """

    asker: Asker
    why_unsafe: UnsafeRequests  # for each kind of request, why it must not be sent, or "" if it may
    values: Values
    limit: float  # the tolerance for log-probabilities
    earlier: Mapping[str, Recorded] = field(default_factory=dict)
    twice: bool = False
    chats: bool = True  # whether rows that go through the model's chat template may be sent
    dated: bool = False  # that template puts today's date into the prompt
    _plain: dict[str, Completion] = field(default_factory=dict, init=False)  # by route, the answer to its first row

    def embeds(self) -> bool:
        """Ask for an embedding, and return whether the server gives one, even a faulty one.

        This comes before any completion. A server that generates text merely refuses an embedding, but a completion may
        kill one that doesn't generate.
        """
        self.ask([rows.EMBEDDING])
        record = self.asker.records.get(rows.EMBEDDING.name)
        if not record:
            return False
        has_faulty_embedding = bool(record.error) and "data.embedding" in record.got.fields
        return bool(record.got.numbers) or has_faulty_embedding

    def has_numbers(self) -> bool:
        """Return whether any reply so far had embeddings or scores."""
        return any(record.got.numbers for record in self.asker.records.values())

    def ask(self, chosen: Iterable[Row]) -> None:
        """Send each row on each of its routes, unless it was sent before or the server can't take it."""
        for row in chosen:
            for route in row.routes:
                if self._may_ask(row, route):
                    self._ask_row(row, route)

    def _may_ask(self, row: Row, route: str) -> bool:
        """Return whether the row is still to be asked on this route, and the server can take it."""
        if row.name_on(route) in self.asker.records:
            return False
        if not (self.chats or route in _WITHOUT_A_TEMPLATE):
            return False
        if Need.FORKS in row.needs and self.why_unsafe.block_copies:
            return False
        return Need.LOGPROBS not in row.needs or (self.asker.logprobs or 0) >= _LIKELIEST

    def _ask_row(self, row: Row, route: str) -> None:
        """Ask for the whole answer, and then for a stream if the row has one and the answer was right.

        The first answer on a route to a row without `shows` is kept as that route's plain answer.
        """
        try:
            question = self._question(row, route)
        except UnknownValue:
            return
        whole = self._ask_and_record(row, question, whole=None)
        if not whole or whole.error:
            return
        if not row.shows and route not in self._plain:
            self._plain[route] = whole.got
            self._note_a_stop_string(route, whole.got.text)
        if row.streams and not whole.unmet:
            self._ask_and_record(row, self._streamed_request(question), whole)

    def _streamed_request(self, question: Reply) -> Reply:
        """Return the streamed form of the request. It asks for `usage`, unless the server is known to miscount that."""
        request = {**question.request, "stream": True}
        if question.route == COMPLETIONS or (question.route == CHAT and not self.why_unsafe.long_stream):
            request["stream_options"] = {"include_usage": True}
        name = f"{question.row}.stream"
        return replace(question, row=name, about=f"`{name}`", request=request)

    def _note_a_stop_string(self, route: str, text: str) -> None:
        """Keep a piece of the plain answer as "$part", at which a later row stops."""
        is_long_enough = len(text) >= _STOP_STRING.stop
        is_readable = "\ufffd" not in text[: _STOP_STRING.stop]
        if route == COMPLETIONS and is_long_enough and is_readable:
            self.values.known["$part"] = text[_STOP_STRING]

    def _question(self, row: Row, route: str) -> Reply:
        """Return the row's request for this route and this server, not yet sent."""
        body = dict(row.body)
        if route in _PROMPTS:
            top = None if row.shows or self.asker.logprobs is None else min(self.asker.logprobs, _LIKELIEST)
            scores = self.asker.scores(route == CHAT, top)
            body = {**_PROMPTS[route], "max_tokens": 4, **NEUTRAL, **scores, **body}
        if route == CHAT and not row.thinks:
            body["chat_template_kwargs"] = {"enable_thinking": False, "thinking": False}
        if row.says:
            self.values.known.update({"$says": row.says, "$says_pattern": re.escape(row.says)})
            body.update(self._dictation_fields())
        request = {name: self.values.filled(value) for name, value in body.items() if value is not None}
        name = row.name_on(route)
        hangs_up = bool(row.shows and row.shows.abort)
        return Reply("survey", f"`{name}`", request, route=route, row=name, raw=row.raw, hangs_up=hangs_up)

    def _dictation_fields(self) -> dict[str, Any]:
        """Return the fields that force the model to write "$says", using a feature that has worked on this server."""
        for name, fields in rows.DICTATION.items():
            if name in self.asker.records and self.asker.records[name].unmet == "":
                return fields
        raise UnknownValue("$says")

    def _ask_and_record(self, row: Row, question: Reply, whole: Recorded | None) -> Recorded | None:
        """Send the request, and store and return its record. Return None if the request is withheld.

        It is sent a second time if `twice` is set, if it differs from the earlier record or that was noisy, or if a
        required effect is missing. What differs between the two replies is recorded as `noise`.
        """
        if self.asker.withholds(question):
            return None
        record = self._ask_once(row, question, whole)
        earlier = self.earlier.get(record.name)
        differs = bool(earlier and (earlier.noise or comparison.differences(earlier, record, self.limit)))
        is_flawed = bool(row.required and record.unmet)
        # A failed request isn't retried, since an error that hits only some requests is still a fault.
        if (self.twice or differs or is_flawed) and not record.error:
            again = self._ask_once(row, question, whole)
            noise = [
                *comparison.differences(record, again, self.limit),
                *comparison.differences(again, record, self.limit),
            ]
            record = replace(again, noise=tuple(sorted({difference.key for difference in noise})))
        self.asker.records[record.name] = record
        return record

    def _ask_once(self, row: Row, question: Reply, whole: Recorded | None) -> Recorded:
        """Return a record of the request's reply. For a stream, `whole` is the record of the unstreamed answer.

        A row with several `tries` is repeated if its effect shows, or has been lost since the earlier record. If the
        tries disagree, the effect is recorded as unknown.
        """
        reply, flaw = self._send(row, question, whole)
        earlier = self.earlier.get(question.row)
        shows_its_effect = flaw == ""
        has_lost_its_effect = bool(flaw and earlier and earlier.unmet == "")
        if shows_its_effect or has_lost_its_effect:
            further_flaws = (self._send(row, question, whole)[1] for _ in range(row.tries - 1))
            if any(other != flaw for other in further_flaws):  # so it is down to chance
                flaw = None
        is_offered = reply.route in self._plain or reply.status == 200
        templated = self.dated and reply.route not in _WITHOUT_A_TEMPLATE
        tokens = () if whole else reply.got.tokens  # a stream's tokens have just been compared with `whole`
        return Recorded(
            name=question.row,
            asked=fingerprint([row.essence(), "stream_options" in question.request]),
            status=reply.status,
            error=reply.error[:400],
            got=replace(reply.got, token_s=None, span_s=0, tokens=tokens),
            unmet=flaw,
            miscount=miscount(reply, whole.got if whole else None),
            required=row.required if is_offered else "",
            exact=reply.route in _SAME_ON_EVERY_CARD,
            steered="logit_bias" in question.request,
            dated=templated,
        )

    def _send(self, row: Row, question: Reply, whole: Recorded | None) -> tuple[Reply, str | None]:
        """Send the request. Return the reply, and how it lacks the expected effect, as `_missing_effect` says it."""
        if question.hangs_up:
            return self._hang_up(question)
        reply = self.asker.send(question, compiles=True)
        return reply, self._missing_effect(row, reply, whole)

    def _missing_effect(self, row: Row, reply: Reply, whole: Recorded | None) -> str | None:
        """Say how a reply lacks the expected effect. Return "" if it has it, and None if that is unknown."""
        if row.shows:
            return unmet(row.shows, reply, self._plain.get(reply.route), self.limit)
        if whole and not reply.error and reply.route in _PROMPTS:
            return comparison.stream_departs(whole.got, reply.got, self.limit)
        return None

    def _hang_up(self, question: Reply) -> tuple[Reply, str | None]:
        """Hang up at the first token. Return the reply, and a complaint if the server goes on generating.

        The complaint is "" if it stops, and None if that is unknown. The request stays marked as in flight during the
        requests that follow, so that it is blamed if they find the engine dead.
        """
        before = self.asker.client.metric(GENERATED)
        with self.asker.in_flight([question]):
            reply = self.asker.send(question)
            spent = self._generated_for_others(before)
        most = question.request["max_tokens"]
        if reply.error or spent is None or spent > most + 2:  # more can only be other clients'
            return reply, None
        if spent < most - 2:
            return reply, ""
        return reply, "the server goes on generating for a client that has hung up"

    def _generated_for_others(self, before: float | None) -> float | None:
        """Return how many tokens the server has generated since the count `before`, apart from the requests sent here.

        This sends short requests until the server's token counter grows by only that request's tokens, which shows that
        the abandoned request has ended. So it needs neither a clock nor a gauge, which may be seconds old. Returns None
        if the counter is missing, a request fails, or none runs alone.
        """
        asker = self.asker
        client = asker.client
        ours = 0
        question = asker.question("survey", "a request after a client hung up", "Hi", _FOLLOW_UP_TOKENS, scored=False)
        for _ in range(2 * _HANG_UP_TOKENS // _FOLLOW_UP_TOKENS):
            start = client.metric(GENERATED)
            reply = asker.send(question)
            end = client.metric(GENERATED)
            if before is None or start is None or end is None or reply.error:
                return None
            ours += _FOLLOW_UP_TOKENS
            ran_alone = end - start <= _FOLLOW_UP_TOKENS + 1
            if ran_alone:
                return end - before - ours
        return None
