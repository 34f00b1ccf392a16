"""Check that each kind of request does what it should.

Where a check has requests of its own and one fails, `judging` fails the check without calling it.
"""

from __future__ import annotations

import math
from typing import Iterator

from .. import agreement, answers
from ..records import Baseline, Difference, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed, Reply, failed
from . import rows


def survival(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Report how many requests the server has survived, and which were withheld. `judging.judge` handles a death."""
    count = len(observed.replies) + len(observed.rows)
    if not count:
        return Inconclusive("The server is healthy, and was sent no request.")
    healthy = f"The server is healthy after {count} requests."
    if not observed.withheld:
        return Passed(healthy)
    keys = ", ".join(f"`{key}`" for key in observed.withheld)
    return Passed(f"{healthy} Not sent, since they killed or hung the old server, or weren't tried on it: {keys}.")


def _fault(kind: str, words: str) -> Failed:
    """Return a failure with one difference. It is excused if the old release had a fault of the same `kind`."""
    return failed([Difference(name="", words=words, key=kind)])


def completions(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that each greedy answer consists of its likeliest tokens."""
    replies = observed.on("completions")
    for reply in replies:
        for at, step in enumerate(reply.got.tokens, 1):
            if step.logprob is not None and max(step.top.values(), default=-math.inf) - step.logprob > 0.01:
                return Failed(f"Token {at} for {reply.about} isn't the likeliest, although the temperature is 0.")
    if not any(len(step.top) > 1 for reply in replies for step in reply.got.tokens):
        return Passed("Every prompt was answered. The server tells no other tokens that could have been likelier.")
    return Passed("Every prompt was answered with its likeliest tokens.")


def chat(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that a system message reaches the prompt."""
    replies = observed.on("chat")
    sizes = {reply.got.usage[0] for reply in replies if reply.got.usage}
    if len(replies) > 1 and len(sizes) == 1:
        return _fault(
            "dropped", "A longer system message leaves the prompt as long as it was, so the message is dropped."
        )
    if len(replies) > 1:
        return Passed("A chat with a system message was answered.")
    return Passed("A chat was answered. The model's template takes no system message.")


def sampling(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that a seed decides the text, and that sampling reports the model's own log-probabilities."""
    other, *seeded = observed.on("sampling")
    first, again = seeded[-2:]
    if first.got.text != again.got.text:
        return _fault("seed", f"One seed gave {first.got.text!r} and then {again.got.text!r}.")
    answer_logprob = sum(step.logprob or 0 for step in first.got.tokens)
    # Two seeds may well agree on a very likely text, so only agreement on an unlikely one is a fault.
    if other.got.text == first.got.text and answer_logprob < math.log(1e-6):
        return _fault("greedy", f"Two seeds both gave {first.got.text!r}, so the server doesn't sample.")
    if first.against and first.against.tokens and first.got.tokens:
        greedy = first.against.tokens[0]
        sampled = first.got.tokens[0]
        if greedy.logprob is not None and len(sampled.top) > 1:
            apart = answers.Comparison((abs(greedy.logprob - max(sampled.top.values())),)).distance
            if apart > agreement.tolerance(settings, observed.precision):
                return _fault(
                    "logprobs", f"At temperature 1, the log-probabilities are {apart:.3g} from the model's own."
                )
    return Passed("One seed gave the same text twice.")


def usage(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check the counts of tokens in every answer."""
    ours = [reply for reply in observed.replies if not reply.error and reply.topic != "site_prompts"]
    if not ours or "usage" in observed.unasked:
        return observed.not_asked("usage", "no request was answered")
    mistakes = [mistake for reply in ours for mistake in _miscounts(reply)] + rows.miscounts(observed)
    if mistakes:
        return failed(mistakes)
    why_skipped = observed.unasked.get("long_stream")
    left_out = f" No long stream was counted: {why_skipped}." if why_skipped else ""
    return Passed(f"In {len(ours)} answers, the counts are those of the tokens sent and received.{left_out}")


def _miscounts(reply: Reply) -> Iterator[Difference]:
    """Yield what is wrong with the reply's token counts.

    A mistake's key names the route and whether it was streamed, but not the prompt. Prompts change with the server's
    flags, and the old release's same mistake must still excuse this one.
    """
    request = reply.request
    got = reply.got
    asked = reply.request["max_tokens"]
    form = ", streamed" if request.get("stream") else ""

    def mistake(kind: str, words: str) -> Difference:
        route = "chat" if "messages" in request else "completion"
        return Difference(name="", words=f"For {reply.about}{form}, {words}.", key=f"{route}{form} {kind}")

    if got.finish != "length" or len(got.tokens) not in (0, asked):
        came = f"{len(got.tokens)} came, with the finish_reason `{got.finish}`"
        yield mistake("length", f"{asked} tokens were asked for, and {came}")
    if not got.usage:
        if "stream_options" in request or not request.get("stream"):
            yield mistake("missing", "the usage is missing")
        return
    prompt, completion, total = got.usage
    if completion != asked:
        yield mistake("completion", f"the usage says {completion} completion tokens, and there were {asked}")
    if isinstance(request.get("prompt"), list) and prompt != len(request["prompt"]):
        yield mistake("prompt", f"the usage says {prompt} prompt tokens, and there were {len(request['prompt'])}")
    if total != prompt + completion:
        yield mistake("total", f"the usage says that {prompt} and {completion} tokens make {total}")
