"""Compare an old and a new server's replies to the same request of the survey.

Only what gets worse counts as a difference. An improvement doesn't, and nor does the wording of an error. In a
`Recorded`, `unmet == ""` means that the request had its expected effect, and `None` that this is unknown.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterator

from . import agreement, answers
from .answers import Token
from .records import Difference, Recorded, is_servers_error
from .replies import Completion

# Fields whose presence depends on what the model wrote, and on how its answer ended.
_ANSWER_FIELDS = re.compile(r"\b(content|reasoning|thinking|text\b|tool_calls|output|delta\.(?!role)|part|item)")
_ENDING_FIELDS = re.compile(r"stop_|matched_stop|incomplete")
_REASONING_TAG = re.compile(r"</?[\w|:]*think[\w|]*>|\[/?THINK]|◁/?think▷")
_SAME_NUMBER = 2e-4  # log-probabilities are kept to four places
_NOT_OFFERED = (404, 405, 501)


def differences(old: Recorded, new: Recorded, limit: float) -> list[Difference]:
    """Return what `new` does worse than `old`, except what also differed between the old server's own two replies."""
    return [difference for difference in _differences(old, new, limit) if difference.key not in old.noise]


def _differences(old: Recorded, new: Recorded, limit: float) -> Iterator[Difference]:
    """Yield what `new` does worse than `old`. It stops at a changed status or a lost effect, which explain the rest."""

    def difference(kind: str, words: str, of_answer: bool = False) -> Difference:
        return Difference(new.row, f"`{new.name}`: {words}", f"{new.name} {kind}", of_answer)

    is_refused_as_meant = old.status != 200 and old.unmet == ""
    fails_anew = new.status >= 500 and old.status < 500 and old.status not in _NOT_OFFERED
    is_now_refused_as_meant = new.status != 200 and new.unmet == ""
    breaks = new.error and not old.error and not is_now_refused_as_meant
    if breaks or fails_anew or (is_refused_as_meant and new.status != old.status):
        changed = difference("status", f"the status was {old.status}. {new.error or 'Now it is answered.'}")
        yield replace(changed, is_error=is_servers_error(new))
        return
    if is_refused_as_meant:
        yield from _lost_fields(old, new, same_answer=True)
    if old.miscount == "" and new.miscount:
        yield difference("usage", f"{new.miscount}.")
    if old.error or new.error or (old.unmet and new.unmet == ""):
        return
    if old.unmet == "" and new.unmet:
        yield difference("effect", f"{new.unmet}.")
        return
    if new.got.choices != old.got.choices and not (old.unmet or new.got.numbers):
        yield difference("choices", f"there were {old.got.choices} choices, and now there are {new.got.choices}.")
    # Streams are skipped here, since `row.miscount` compares their count with the whole answer's. Also, for several
    # prompts in one request, a stream of vLLM 0.6.3 reports the count of an arbitrary one.
    if old.got.usage and new.got.usage and old.got.usage[0] != new.got.usage[0] and not new.name.endswith(".stream"):
        words = f"the prompt had {old.got.usage[0]} tokens, and now has {new.got.usage[0]}."
        yield difference("prompt", words, of_answer=True)
    shows_its_effect = old.unmet == "" and new.unmet == ""
    same_tokens = tokens_agree(old.got, new.got)
    same_answer = same_tokens or _same_words(old.got, new.got)
    yield from _lost_fields(old, new, same_answer or shows_its_effect)
    if words := _answer_difference(old, new, same_tokens, limit):
        yield difference("answer", words, of_answer=True)
    if same_answer and _ends_otherwise(old.got, new.got, same_tokens):
        yield difference("ending", f"the finish_reason was `{old.got.finish}`, and now is `{new.got.finish}`.")


def _lost_fields(old: Recorded, new: Recorded, same_answer: bool) -> Iterator[Difference]:
    """Yield a difference for each field that is now missing or empty, unless a different answer explains that."""
    for path in sorted(old.got.fields - new.got.fields):
        has_subfields = any(other.startswith(f"{path}.") for other in new.got.fields)
        went_with_the_answer = _ANSWER_FIELDS.search(path) and not same_answer
        went_with_its_end = _ENDING_FIELDS.search(path) and (old.got.finish != new.got.finish or not same_answer)
        if not (has_subfields or went_with_the_answer or went_with_its_end):
            words = f"`{path}` is now missing or empty, as in the answer to `{new.name}`."
            yield Difference(f"field.{path}", words, f"{new.name} {path}")


def _full_text(got: Completion) -> str:
    """Return all that the model wrote: its text, followed by its tool calls."""
    return got.text + got.calls_in_words


def _without_tags(got: Completion) -> str:
    """Return what the model wrote, without tags such as <think> and without white space, which parsers trim."""
    return "".join(_REASONING_TAG.sub("", _full_text(got)).split())


def _same_words(old: Completion, new: Completion) -> bool:
    """Return whether two answers have the same text.

    If only one server parses reasoning, only the other's text has the tags, so tags are ignored. That change is
    reported through the lost fields instead.
    """
    if bool(old.reasoning) != bool(new.reasoning):
        return _without_tags(old) == _without_tags(new)
    return _full_text(old) == _full_text(new)


def _same_in_a_stream(whole: Completion, stream: Completion) -> bool:
    """Return whether a stream has the same text as the whole answer.

    Reasoning tags are ignored, since a parser may keep one in an answer that is cut short, and drop it from the stream.
    """
    if any(got.reasoning or got.calls or _REASONING_TAG.search(got.text) for got in (whole, stream)):
        return _without_tags(whole) == _without_tags(stream)
    texts = [got.text.rstrip("\ufffd") for got in (whole, stream)]  # the last token may end within a character
    if "choices.message.role" in whole.fields:
        return texts[0].strip() == texts[1].strip()
    return texts[0] == texts[1]


def tokens_agree(old: Completion, new: Completion) -> bool:
    """Return whether both have tokens, which are the same as far as the shorter answer goes."""
    return bool(old.tokens and new.tokens) and all(map(_same_token, old.tokens, new.tokens))


def _same_token(one: Token, two: Token) -> bool:
    """Return whether two tokens are the same. If either lacks a readable text, their log-probabilities decide."""
    if one.readable and two.readable:
        return one.token == two.token
    return one.logprob is not None and two.logprob is not None and abs(one.logprob - two.logprob) <= _SAME_NUMBER


def _answer_difference(old: Recorded, new: Recorded, same_tokens: bool, limit: float) -> str:
    """Say how the model's answer differs by more than a near-tie, or return an empty text."""
    old_answer = old.got
    new_answer = new.got
    if old_answer.numbers:
        apart = agreement.vectors_apart(old_answer.numbers, new_answer.numbers)
        return f"its numbers are {apart:.3g} from the old ones, and {limit:g} is allowed." if apart > limit else ""
    texts = f"the text was {_full_text(old_answer)[:80]!r}, and now is {_full_text(new_answer)[:80]!r}"
    is_same_length = len(old_answer.tokens) == len(new_answer.tokens)
    is_less_garbled = _full_text(new_answer).count("\ufffd") < _full_text(old_answer).count("\ufffd")
    if (new.exact or (same_tokens and is_same_length)) and not (_same_words(old_answer, new_answer) or is_less_garbled):
        return f"{texts}{'' if new.exact else ', although the tokens are the same'}."
    spelt = ["".join(step.token for step in got.tokens) for got in (old_answer, new_answer)]
    # The text need only end with the tokens, since an echoed prompt's first token isn't among them.
    spells_its_text = [bool(tokens) and old_answer.text.endswith(tokens) for tokens in spelt]
    are_readable = all(step.readable for step in (*old_answer.tokens, *new_answer.tokens))
    if (
        old_answer.text == new_answer.text
        and spells_its_text[0]
        and not spells_its_text[1]
        and new_answer.tokens
        and are_readable
    ):
        return f"the tokens spell {spelt[1][:80]!r}, and no longer the text."
    if same_tokens and new.steered:  # engines differ in whether log-probabilities include a bias or a penalty
        return ""
    compared = answers.compare(old_answer.tokens, new_answer.tokens)
    if compared.distance > limit:
        return f"{texts}, {compared.distance:.3g} apart in log-probability."
    for one, two in zip(old_answer.tokens[compared.agreed :][:1], new_answer.tokens[compared.agreed :]):
        if _is_another_choice(one, two):
            return f"{texts}, although the log-probabilities are the same."
    return ""


def _is_another_choice(one: Token, two: Token) -> bool:
    """Return whether two servers chose different tokens from identical scores, which rounding can't explain."""
    if not (one.readable and two.readable) or one.token == two.token or one.logprob is None or two.logprob is None:
        return False
    shared = one.top.keys() & two.top.keys()
    same_numbers = len(shared) > 2 and all(one.top[token] == two.top[token] for token in shared)
    return same_numbers and abs(one.logprob - two.logprob) > 0.01


def _ends_otherwise(old: Completion, new: Completion, same_tokens: bool) -> bool:
    """Return whether the finish reason has changed. Stopping at an end-of-text token that was ignored is fine."""
    is_shorter = bool(new.tokens) and len(new.tokens) < len(old.tokens)
    now_stops_at_end_of_text = new.finish == "stop" and is_shorter and not new.tokens[-1].token
    return old.finish != new.finish and (same_tokens or old.usage == new.usage) and not now_stops_at_end_of_text


def stream_departs(whole: Completion, stream: Completion, limit: float) -> str | None:
    """Say how a stream differs from the whole answer. Return "" if they agree, and None if a near-tie may be why."""
    texts = f"the stream has {_full_text(stream)[:80]!r}, and the whole answer {_full_text(whole)[:80]!r}"
    if not _same_in_a_stream(whole, stream):
        if tokens_agree(whole, stream):
            return texts
        if whole.tokens and stream.tokens and answers.compare(whole.tokens, stream.tokens).distance > limit:
            return texts
        return None
    if whole.choices != stream.choices:
        return f"the stream has {stream.choices} choices, and the whole answer {whole.choices}"
    if whole.finish != stream.finish:
        return f"the stream ends with `{stream.finish}`, and the whole answer with `{whole.finish}`"
    return ""
