"""Send the survey's rows, and record what the server makes of each."""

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
from .safety import Bars

_PROMPTS: dict[str, dict[str, Any]] = {
    COMPLETIONS: {"prompt": "Once"},
    CHAT: {"messages": [{"role": "user", "content": "Hi"}]},
}
_WITHOUT_A_TEMPLATE = (COMPLETIONS, "/detokenize", "/generate")
_SAME_ON_EVERY_CARD = ("/tokenize", "/detokenize", "/v1/messages/count_tokens")
_LIKELIEST = 5
_STOP_STRING = slice(6, 11)  # the characters of the plain answer that serve as a stop string
_MANY = 80  # tokens that a client asks for before it hangs up
_FOLLOWING = 8  # tokens of each request after that


class UnknownValue(Exception):
    """This server doesn't tell a value that a row needs."""


class Values:
    """What the strings of a row that begin with `$` stand for on this server."""

    def __init__(self, asker: Asker, end_tokens: Sequence[int]) -> None:
        self.asker = asker
        self.known: dict[str, Any] = {"$many": min(_MANY, asker.length - 16)}
        if end_tokens:
            self.known["$end"] = end_tokens[0]
        if len(end_tokens) > 1:
            self.known["$last_end"] = end_tokens[-1]

    @cached_property
    def tokens(self) -> dict[str, Any]:
        """The values that take the server's tokenizer. They are looked up when a row first needs one."""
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
    """Sends rows to one server, and keeps a record of each reply with the asker.

    A row that differs from `earlier` is asked again, so that a difference counts only if it stays. With `twice`, every
    row is, since this server will be gone when the next one is held to its record.
    """

    asker: Asker
    bars: Bars
    values: Values
    limit: float  # for log-probabilities
    earlier: Mapping[str, Recorded] = field(default_factory=dict)
    twice: bool = False
    chats: bool = True  # a prompt that is made by the model's template may be sent
    dated: bool = False  # that template tells the date
    _plain: dict[str, Completion] = field(default_factory=dict, init=False)  # by route, the answer to its first row

    def embeds(self) -> bool:
        """Ask for an embedding, which a server that generates refuses. A completion may kill one that doesn't."""
        self.ask([rows.EMBEDDING])
        record = self.asker.records.get(rows.EMBEDDING.name)
        if not record:
            return False
        has_faulty_embedding = bool(record.error) and "data.embedding" in record.got.fields
        return bool(record.got.numbers) or has_faulty_embedding

    def has_numbers(self) -> bool:
        return any(record.got.numbers for record in self.asker.records.values())

    def ask(self, chosen: Iterable[Row]) -> None:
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
        if Need.FORKS in row.needs and self.bars.block_copies:
            return False
        return Need.LOGPROBS not in row.needs or (self.asker.logprobs or 0) >= _LIKELIEST

    def _ask_row(self, row: Row, route: str) -> None:
        """Ask for the whole answer, and then for a stream if the row has one and the answer was right."""
        try:
            question = self._question(row, route)
        except UnknownValue:
            return
        whole = self._record(row, question, None)
        if not whole or whole.error:
            return
        if not row.shows and route not in self._plain:
            self._plain[route] = whole.got
            self._note_a_stop_string(route, whole.got.text)
        if row.streams and not whole.unmet:
            self._record(row, self._streamed(question), whole)

    def _streamed(self, question: Reply) -> Reply:
        """Return the same request for a stream, which asks for its usage where the server counts that rightly."""
        request = {**question.request, "stream": True}
        if question.route == COMPLETIONS or (question.route == CHAT and not self.bars.long_stream):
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
            body.update(self._dictation())
        request = {name: self.values.filled(value) for name, value in body.items() if value is not None}
        name = row.name_on(route)
        hangs_up = bool(row.shows and row.shows.abort)
        return Reply("survey", f"`{name}`", request, route=route, row=name, raw=row.raw, hangs_up=hangs_up)

    def _dictation(self) -> dict[str, Any]:
        """Return the fields with which this server makes its model write "$says"."""
        for name, fields in rows.DICTATION.items():
            if name in self.asker.records and self.asker.records[name].unmet == "":
                return fields
        raise UnknownValue("$says")

    def _record(self, row: Row, question: Reply, whole: Recorded | None) -> Recorded | None:
        """Ask once or twice, and keep the record. Returns None for a request that is withheld."""
        if self.asker.withholds(question):
            return None
        record = self._ask_once(row, question, whole)
        earlier = self.earlier.get(record.name)
        differs = bool(earlier and (earlier.noise or comparison.differences(earlier, record, self.limit)))
        is_flawed = bool(row.required and record.unmet)
        # An error stands, since a fault that strikes only some requests is a fault.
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
        """Return the record of one asking. `whole` is the record of a stream's whole answer."""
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
        tokens = () if whole else reply.got.tokens  # a stream's are held to its whole answer's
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
        """Send the request once. Returns the reply, and what it fails to show."""
        if question.hangs_up:
            return self._hang_up(question)
        reply = self.asker.send(question, compiles=True)
        return reply, self._unmet(row, reply, whole)

    def _unmet(self, row: Row, reply: Reply, whole: Recorded | None) -> str | None:
        """Say what a reply fails to show. That is empty if it shows all, and None where it can't be told."""
        if row.shows:
            return unmet(row.shows, reply, self._plain.get(reply.route), self.limit)
        if whole and not reply.error and reply.route in _PROMPTS:
            return comparison.stream_departs(whole.got, reply.got, self.limit)
        return None

    def _hang_up(self, question: Reply) -> tuple[Reply, str | None]:
        """Hang up at the first token. The requests that follow find an engine that this has killed."""
        before = self.asker.client.metric(GENERATED)
        with self.asker.opened([question]):
            reply = self.asker.send(question)
            spent = self._generated_for_others(before)
        most = question.request["max_tokens"]
        if reply.error or spent is None or spent > most + 2:  # more can only be other clients'
            return reply, None
        if spent < most - 2:
            return reply, ""
        return reply, "the server goes on generating for a client that has hung up"

    def _generated_for_others(self, before: float | None) -> float | None:
        """Send requests until one runs alone, and return how many tokens since `before` weren't theirs.

        That takes no clock, and no gauge, which may be seconds old. Returns None where the server's count doesn't tell.
        """
        asker = self.asker
        client = asker.client
        ours = 0
        question = asker.question("survey", "a request after a client hung up", "Hi", _FOLLOWING, scored=False)
        for _ in range(2 * _MANY // _FOLLOWING):
            start = client.metric(GENERATED)
            reply = asker.send(question)
            end = client.metric(GENERATED)
            if before is None or start is None or end is None or reply.error:
                return None
            ours += _FOLLOWING
            ran_alone = end - start <= _FOLLOWING + 1
            if ran_alone:
                return end - before - ours
        return None
