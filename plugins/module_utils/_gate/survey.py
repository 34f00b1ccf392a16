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
_MANY = 80  # tokens that a client asks for before it hangs up
_FOLLOWING = 8  # tokens of each request after that


class Unknown(Exception):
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
        def of(text: str) -> list[int]:
            return self.asker.tokenize(prompt=text, add_special_tokens=False)

        tokens: dict[str, Any] = {f"${letter}": token for letter in "xyz" for token in of(letter)[-1:]}
        if pieces := of("龘")[-3:]:  # in most vocabularies, a token for each of its three bytes
            tokens.update(zip(("$byte1", "$byte2", "$byte3"), [*pieces, *pieces[:1] * 2]))
        # Left to itself, a model may use up a structured answer's tokens with white space, or with further items.
        biases = {**dict.fromkeys('{}[]":7', 50), ",": 25}
        tokens["$terse"] = {str(token): biases[mark] for mark in biases for token in of(mark)[-1:]}
        if "$x" in tokens:
            tokens["$too_long"] = [tokens["$x"]] * (self.asker.length + 1)
        return tokens

    def filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {str(self.filled(key)): self.filled(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.filled(inner) for inner in value]
        if not (isinstance(value, str) and value.startswith("$")):
            return value
        values = self.known if value in self.known else self.tokens
        if value not in values:
            raise Unknown(value)
        return values[value]


@dataclass
class Survey:
    """A row that differs from `earlier` is asked again, so that a difference counts only if it stays.

    With `twice`, every row is, since this server will be gone when the next one is held to its record.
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
        return bool(record and (record.got.numbers or (record.error and "data.embedding" in record.got.fields)))

    def has_numbers(self) -> bool:
        return any(record.got.numbers for record in self.asker.records.values())

    def ask(self, some: Iterable[Row]) -> None:
        for row in some:
            for route in row.routes:
                if self._may_ask(row, route):
                    self._ask_row(row, route)

    def _may_ask(self, row: Row, route: str) -> bool:
        if row.name_on(route) in self.asker.records:
            return False
        if not (self.chats or route in _WITHOUT_A_TEMPLATE):
            return False
        if Need.FORKS in row.needs and self.bars.block_copies:
            return False
        return Need.LOGPROBS not in row.needs or (self.asker.logprobs or 0) >= _LIKELIEST

    def _ask_row(self, row: Row, route: str) -> None:
        try:
            question = self._question(row, route)
        except Unknown:
            return
        whole = self._settled(row, question, None)
        if not whole or whole.error:
            return
        if not row.shows and route not in self._plain:
            self._plain[route] = whole.got
            self._note_a_stop_string(route, whole.got.text)
        if row.streams and not whole.unmet:
            counts = route == COMPLETIONS or (route == CHAT and not self.bars.long_stream)
            options = {"stream_options": {"include_usage": True}} if counts else {}
            name = f"{question.row}.stream"
            request = {**question.request, "stream": True, **options}
            self._settled(row, replace(question, row=name, about=f"`{name}`", request=request), whole)

    def _note_a_stop_string(self, route: str, text: str) -> None:
        if route == COMPLETIONS and len(text) >= 11 and "\ufffd" not in text[:11]:
            self.values.known["$part"] = text[6:11]

    def _question(self, row: Row, route: str) -> Reply:
        body = dict(row.body)
        if route in _PROMPTS:
            top = None if row.shows or self.asker.logprobs is None else min(self.asker.logprobs, _LIKELIEST)
            body = {**_PROMPTS[route], "max_tokens": 4, **NEUTRAL, **self.asker.scores(route == CHAT, top), **body}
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
        for name, fields in rows.DICTATION.items():
            if name in self.asker.records and self.asker.records[name].unmet == "":
                return fields
        raise Unknown("$says")

    def _settled(self, row: Row, question: Reply, whole: Recorded | None) -> Recorded | None:
        """Ask once or twice, and keep the record. Returns None for a request that is withheld."""
        if self.asker.withholds(question):
            return None
        record = self._asked(row, question, whole)
        earlier = self.earlier.get(record.name)
        differs = bool(earlier and (earlier.noise or comparison.differences(earlier, record, self.limit)))
        is_flawed = bool(row.required and record.unmet)
        # An error stands, since a fault that strikes only some requests is a fault.
        if (self.twice or differs or is_flawed) and not record.error:
            again = self._asked(row, question, whole)
            noise = [
                *comparison.differences(record, again, self.limit),
                *comparison.differences(again, record, self.limit),
            ]
            record = replace(again, noise=tuple(sorted({difference.key for difference in noise})))
        self.asker.records[record.name] = record
        return record

    def _asked(self, row: Row, question: Reply, whole: Recorded | None) -> Recorded:
        reply, flaw = self._tried(row, question, whole)
        earlier = self.earlier.get(question.row)
        matters = flaw == "" or (flaw and earlier and earlier.unmet == "")
        if matters and any(self._tried(row, question, whole)[1] != flaw for _ in range(row.tries - 1)):
            flaw = None
        is_offered = reply.route in self._plain or reply.status == 200
        templated = self.dated and reply.route not in _WITHOUT_A_TEMPLATE
        return Recorded(
            question.row,
            fingerprint([row.essence(), "stream_options" in question.request]),
            reply.status,
            reply.error[:400],
            replace(reply.got, token_s=None, span_s=0, tokens=reply.got.tokens if not whole else ()),
            flaw,
            miscount(reply, whole.got if whole else None),
            required=row.required if is_offered else "",
            exact=reply.route in _SAME_ON_EVERY_CARD,
            steered="logit_bias" in question.request,
            dated=templated,
        )

    def _tried(self, row: Row, question: Reply, whole: Recorded | None) -> tuple[Reply, str | None]:
        """Send the request once. Returns the reply, and what it fails to show."""
        if question.hangs_up:
            return self._hung_up(question)
        reply = self.asker.send(question, compiles=True)
        return reply, self._unmet(row, reply, whole)

    def _unmet(self, row: Row, reply: Reply, whole: Recorded | None) -> str | None:
        if row.shows:
            return unmet(row.shows, reply, self._plain.get(reply.route), self.limit)
        if whole and not reply.error and reply.route in _PROMPTS:
            return comparison.stream_departs(whole.got, reply.got, self.limit)
        return None

    def _hung_up(self, question: Reply) -> tuple[Reply, str | None]:
        """Hang up at the first token. The requests that follow find an engine that this has killed."""
        before = self.asker.client.metric(GENERATED)
        with self.asker.opened([question]):
            reply = self.asker.send(question)
            spent = self._generated_for_others(before)
        most = question.request["max_tokens"]
        if reply.error or spent is None or spent > most + 2:  # so there are other clients
            return reply, None
        return reply, "" if spent < most - 2 else "the server goes on generating for a client that has hung up"

    def _generated_for_others(self, before: float | None) -> float | None:
        """Send requests until one runs alone, and return how many tokens since `before` weren't theirs.

        That takes no clock, and no gauge, which may be seconds old. Returns None where the server's count doesn't tell.
        """
        asker, client, ours = self.asker, self.asker.client, 0
        question = asker.question("survey", "a request after a client hung up", "Hi", _FOLLOWING, scored=False)
        for _ in range(2 * _MANY // _FOLLOWING):
            start = client.metric(GENERATED)
            reply = asker.send(question)
            end = client.metric(GENERATED)
            if before is None or start is None or end is None or reply.error:
                return None
            ours += _FOLLOWING
            if end - start <= _FOLLOWING + 1:
                return end - before - ours
        return None
