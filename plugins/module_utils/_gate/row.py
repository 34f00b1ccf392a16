"""One request of the survey, and what its answer should show. The rows themselves are in `rows`."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, field
from typing import Any, Mapping

from . import agreement
from .records import Reply, is_refusal
from .replies import CHAT, COMPLETIONS, Completion

# Shares of a stream's time, from its first token to its last.
_AT_ONCE = 0.15
_GRADUAL = 0.3


class Need(enum.Enum):
    FORKS = "several sequences for one request"
    LOGPROBS = "five log-probabilities a token"


@dataclass(frozen=True)
class Shows:
    """The effect that a request's fields have on any model. What is left at its default isn't looked at."""

    refusal: bool = False
    text: str | None = None  # a pattern for all of the reasoning and the answer
    only_if: str | None = None  # a pattern for the text, without which the rest says nothing
    finish: str = ""
    call: str = ""  # a pattern for the tool calls, as in `name({"a":1})`
    choices: int = 0  # and no two are alike
    prompt_tokens: int = 0
    likeliest: int = 0  # how many alternatives each token comes with
    plain: bool = False  # the answer to the route's first row, up to a near-tie
    cut: bool = False  # that answer, up to the stop string
    gradual: bool = False  # the stream's tokens come as they are made
    abort: bool = False  # the server stops working on it


@dataclass(frozen=True)
class Row:
    """On the routes that generate, `body` is laid over a greedy request for four tokens after a short prompt.

    A field that is None isn't sent. A string such as "$end" stands for a value that `survey.Values` finds.
    """

    name: str
    body: Mapping[str, Any] = field(default_factory=dict)
    shows: Shows | None = None  # without, the answer's tokens are asked for and compared
    routes: tuple[str, ...] = (COMPLETIONS, CHAT)
    streams: bool = False  # it is also sent for a stream, which should agree with the whole answer
    says: str = ""  # the model is made to write this, by whichever field the server has for that
    thinks: bool = True  # False tells a chat's template to leave the reasoning out
    raw: str = ""  # sent in place of the body
    required: str = ""  # the check that a flaw fails even on a node without history
    tries: int = 1  # for an effect that may show by chance, and so counts only if it shows every time
    every_wave: bool = False
    may_kill: bool = False
    needs: tuple[Need, ...] = ()

    def essence(self) -> list[object]:
        """Return what two rows must have in common for their replies to be compared."""
        shown = vars(self.shows or Shows())
        return [self.body, self.says, self.raw, self.thinks, {name: shown[name] for name in shown if shown[name]}]

    def name_on(self, route: str) -> str:
        return f"chat.{self.name}" if route == CHAT else self.name


def unmet(shows: Shows, reply: Reply, plain: Completion | None, limit: float) -> str | None:
    """Say what the reply fails to show. That is empty if it shows all, and None where it can't be told."""
    got = reply.got
    if shows.refusal:
        return "" if is_refusal(reply.status) else f"it isn't refused, but gets status {reply.status}"
    if reply.error or (shows.only_if is not None and not re.fullmatch(shows.only_if, got.text, re.S)):
        return None
    if shows.gradual:
        return _held_back(reply)
    if shows.cut:
        return _not_cut(reply, plain)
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
    return _not_plain(reply, plain, limit) if shows.plain else ""


def miscount(reply: Reply, whole: Completion | None) -> str | None:
    """Say what is wrong with a reply's usage, in the manner of `unmet`. A stream comes with its `whole` answer."""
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


def _held_back(reply: Reply) -> str | None:
    share = reply.got.span_s / reply.seconds
    if share < _AT_ONCE:
        return "the stream's tokens all come at its end"
    return "" if share > _GRADUAL else None


def _not_cut(reply: Reply, plain: Completion | None) -> str | None:
    """Say how the answer departs from the plain one cut at the stop string, in the manner of `unmet`."""
    stop = reply.request["stop"][-1]
    got = reply.got
    if not plain or (stop not in got.text and not plain.text.startswith(got.text)):
        return None  # it took another course before it came to the stop string
    expected = plain.text.partition(stop)[0]
    if (got.text, got.finish) == (expected, "stop"):
        return ""
    return f"the stop string {stop!r} gave {got.text!r} and `{got.finish}`, in place of {expected!r} and `stop`"


def _not_plain(reply: Reply, plain: Completion | None, limit: float) -> str | None:
    """Say how the answer departs from the plain one, in the manner of `unmet`."""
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
