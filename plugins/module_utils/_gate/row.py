"""A row, which is one request of the survey, and what its answer should show. The table of rows is in `rows`."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, field
from typing import Any, Mapping

from . import agreement
from .records import Reply, is_refusal
from .replies import CHAT, COMPLETIONS, Completion

# The time from a stream's first token to its last, as a share of the request's time. Below the first limit, the tokens
# were held back until the end. Above the second, they came gradually.
_AT_ONCE = 0.15
_GRADUAL = 0.3


class Need(enum.Enum):
    """What a server must be able to do for a row to be sent."""

    FORKS = "several sequences for one request"
    LOGPROBS = "five log-probabilities a token"


@dataclass(frozen=True)
class Shows:
    """The effect that a request's fields should have on any model. A field left at its default isn't checked."""

    refusal: bool = False  # the status is a 4xx
    text: str | None = None  # a pattern for all of the reasoning and the answer
    only_if: str | None = None  # a pattern for the text. If it doesn't match, the effect counts as unknown
    finish: str = ""
    call: str = ""  # a pattern for the tool calls, as in `name({"a":1})`
    choices: int = 0  # how many different choices there are
    prompt_tokens: int = 0
    likeliest: int = 0  # how many alternatives each token comes with
    plain: bool = False  # it equals the "plain" answer, that to the route's first row, except at a near-tie
    cut: bool = False  # it is the plain answer, cut off at the stop string
    gradual: bool = False  # the stream's tokens come as they are made
    abort: bool = False  # the server stops generating when the client hangs up


@dataclass(frozen=True)
class Row:
    """One request of the survey.

    On the routes that generate text, `body` overrides the fields of a greedy request for four tokens after a short
    prompt. A field that is None isn't sent. A string such as "$end" stands for a value that `survey.Values` finds.
    """

    name: str
    body: Mapping[str, Any] = field(default_factory=dict)
    shows: Shows | None = None  # if None, log-probabilities are asked for, and tokens compared with the old ones
    routes: tuple[str, ...] = (COMPLETIONS, CHAT)
    streams: bool = False  # it is also sent for a stream, which should agree with the whole answer
    says: str = ""  # the model is made to write this, by whichever field the server has for that
    thinks: bool = True  # False tells a chat's template to leave the reasoning out
    raw: str = ""  # sent in place of the body
    required: str = ""  # the check that fails if the reply is wrong, even with no old reply to compare
    tries: int = 1  # for an effect that may show by chance, and so counts only if it shows every time
    every_wave: bool = False  # nodes after the canary get it too
    may_kill: bool = False  # it may kill a server, so it is sent after all safe rows
    needs: tuple[Need, ...] = ()

    def essence(self) -> list[object]:
        """Return what two rows must have in common for their replies to be compared."""
        shown = vars(self.shows or Shows())
        return [self.body, self.says, self.raw, self.thinks, {name: shown[name] for name in shown if shown[name]}]

    def name_on(self, route: str) -> str:
        return f"chat.{self.name}" if route == CHAT else self.name


def unmet(shows: Shows, reply: Reply, plain: Completion | None, limit: float) -> str | None:
    """Say how the reply lacks the expected effect. Return "" if it has it, and None if that is unknown.

    `plain` is the answer to the route's first row, and `limit` is the tolerance for log-probabilities.
    """
    got = reply.got
    if shows.refusal:
        return "" if is_refusal(reply.status) else f"it isn't refused, but gets status {reply.status}"
    if reply.error or (shows.only_if is not None and not re.fullmatch(shows.only_if, got.text, re.S)):
        return None
    if shows.gradual:
        return _buffering_fault(reply)
    if shows.cut:
        return _stop_string_fault(reply, plain)
    if shows.text is not None and not re.fullmatch(shows.text, got.text, re.S):
        return f"the text is {got.text[:80]!r}, which doesn't match {shows.text!r}"
    if shows.call and not re.fullmatch(shows.call, got.calls_in_words):
        return f"the tool calls are {got.calls_in_words or 'missing'}, and the text is {got.text[:80]!r}"
    if shows.finish and got.finish != shows.finish:
        return f"the finish_reason is `{got.finish}`, and not `{shows.finish}`"
    distinct = len(set(got.numbers or got.texts))
    if shows.choices and distinct != shows.choices:
        return f"{distinct} different answers came, and not {shows.choices}"
    if shows.prompt_tokens and got.usage and got.usage[0] != shows.prompt_tokens:
        return f"the prompt has {got.usage[0]} tokens, and not {shows.prompt_tokens}"
    # Tokens with the same text count as one, and the chosen one may come on top.
    alternatives = max((len(step.top) for step in got.tokens), default=0)
    if shows.likeliest and not 2 <= alternatives <= shows.likeliest + 1:
        return f"the tokens don't come with their {shows.likeliest} likeliest alternatives"
    return _difference_from_plain(reply, plain, limit) if shows.plain else ""


def miscount(reply: Reply, whole: Completion | None) -> str | None:
    """Say what is wrong with a reply's `usage`. Return "" if it is right, and None if that is unknown.

    For a stream, `whole` is the answer to the same request without streaming.
    """
    got = reply.got
    if not got.usage or reply.route not in (COMPLETIONS, CHAT):
        return None
    prompt, completion, total = got.usage
    if prompt + completion != total:
        return f"the usage says that {prompt} and {completion} tokens make {total}"
    if whole and whole.usage and whole.usage[0] != prompt:
        return f"the stream's usage has {prompt} prompt tokens, and the whole answer's {whole.usage[0]}"
    most = reply.request.get("max_tokens")
    written = most * got.choices if most and got.finish == "length" else len(got.tokens)
    if not written:
        return None
    return "" if completion == written else f"the usage says {completion} completion tokens, and there were {written}"


def _buffering_fault(reply: Reply) -> str | None:
    """Say so if a stream's tokens all came at its end. Return "" if they came gradually, and None if in between."""
    share = reply.got.span_s / reply.seconds
    if share < _AT_ONCE:
        return "the stream's tokens all come at its end"
    return "" if share > _GRADUAL else None


def _stop_string_fault(reply: Reply, plain: Completion | None) -> str | None:
    """Say how the answer differs from the plain one cut at the stop string: "" if not at all, None if unknown."""
    stop = reply.request["stop"][-1]
    got = reply.got
    if not plain or (stop not in got.text and not plain.text.startswith(got.text)):
        return None  # the answer diverged from the plain one before it reached the stop string
    expected = plain.text.partition(stop)[0]
    if (got.text, got.finish) == (expected, "stop"):
        return ""
    return f"the stop string {stop!r} gave {got.text!r} and `{got.finish}`, in place of {expected!r} and `stop`"


def _difference_from_plain(reply: Reply, plain: Completion | None, limit: float) -> str | None:
    """Say how the answer differs from the plain one: "" if not at all, and None if that is unknown."""
    if not plain:
        return None
    if plain.numbers:
        apart = agreement.vectors_apart(plain.numbers[:1], reply.got.numbers[:1])
        return "" if apart <= limit else f"its numbers are {apart:.3g} from those for the same text alone"
    compared = agreement.with_reference(reply.got, plain, reply.request["max_tokens"])
    if compared.blind:
        return None
    if compared.distance <= limit:
        return ""
    return f"the text is {reply.got.text!r}, where the likeliest begins {plain.text[:24]!r}"
