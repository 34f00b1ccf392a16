"""Each kind of request does what it says. A request that fails has failed its check before these run."""

from __future__ import annotations

import math

from .. import agreement, answers
from ..records import Baseline, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed, Reply


def survival(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    if observed.died:
        return Failed(observed.died)
    return Passed(f"The server is healthy after {len(observed.replies)} requests.")


def completions(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    replies = observed.on("completions")
    for reply in replies:
        for at, step in enumerate(reply.got.tokens, 1):
            if step.logprob is not None and max(step.top.values(), default=-math.inf) - step.logprob > 0.01:
                return Failed(f"Token {at} for {reply.about} isn't the likeliest, although the temperature is 0.")
    return Passed("Every prompt was answered with its likeliest tokens.")


def chat(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    replies = observed.on("chat")
    sizes = {reply.got.usage[0] for reply in replies if reply.got.usage}
    if len(replies) > 1 and len(sizes) == 1:
        return Failed("A longer system message leaves the prompt as long as it was, so the message is dropped.")
    if len(replies) > 1:
        return Passed("A chat with a system message was answered.")
    return Passed("A chat was answered. The model's template takes no system message.")


def sampling(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    other, *seeded = observed.on("sampling")
    first, again = seeded[-2:]
    if first.got.text != again.got.text:
        return Failed(f"One seed gave {first.got.text!r} and then {again.got.text!r}.")
    chance = sum(step.logprob or 0 for step in first.got.tokens)
    if other.got.text == first.got.text and chance < math.log(1e-6):
        return Failed(f"Two seeds both gave {first.got.text!r}, so the server doesn't sample.")
    if first.against and first.against.tokens and first.got.tokens:
        greedy, sampled = first.against.tokens[0], first.got.tokens[0]
        if greedy.logprob is not None and len(sampled.top) > 1:
            apart = answers.Comparison((abs(greedy.logprob - max(sampled.top.values())),)).distance
            if apart > agreement.tolerance(settings, observed.precision):
                return Failed(f"At temperature 1, the log-probabilities are {apart:.3g} from the model's own.")
    return Passed("One seed gave the same text twice.")


def stop_string(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    for reply in observed.on("stop_string"):
        stop, got, unstopped = reply.request["stop"][0], reply.got, (reply.against or reply.got).text
        expected = unstopped.partition(stop)[0]
        if stop not in got.text and not unstopped.startswith(got.text):
            return Inconclusive("The answer took another course before it came to the stop string.")
        if (got.text, got.finish) != (expected, "stop"):
            return Failed(
                f"With the stop string {stop!r}, {reply.about} gave {got.text!r} and the finish_reason "
                f"`{got.finish}`, in place of {expected!r} and `stop`."
            )
    return Passed("The answer ends before the stop string, whole and streamed.")


def usage(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    ours = [reply for reply in observed.replies if not reply.error and reply.topic != "site_prompts"]
    if not ours or "usage" in observed.unasked:
        return Inconclusive(f"Not asked: {observed.unasked.get('usage', 'no request was answered')}.")
    for reply in ours:
        if mistake := _miscount(reply):
            return Failed(f"For {reply.about}{', streamed' if reply.request.get('stream') else ''}, {mistake}.")
    bar = observed.unasked.get("long_stream")
    left_out = f" No long stream was counted: {bar}." if bar else ""
    return Passed(f"In {len(ours)} answers, the counts are those of the tokens sent and received.{left_out}")


def _miscount(reply: Reply) -> str:
    request, got = reply.request, reply.got
    asked = None if "stop" in request else request["max_tokens"]
    if asked and (got.finish != "length" or len(got.tokens) not in (0, asked)):
        return f"{asked} tokens were asked for, and {len(got.tokens)} came, with the finish_reason `{got.finish}`"
    if not got.usage:
        return "the usage is missing" if "stream_options" in request or not request.get("stream") else ""
    prompt, completion, total = got.usage
    if asked and completion != asked:
        return f"the usage says {completion} completion tokens, and there were {asked}"
    if isinstance(request.get("prompt"), list) and prompt != len(request["prompt"]):
        return f"the usage says {prompt} prompt tokens, and there were {len(request['prompt'])}"
    return "" if total == prompt + completion else f"the usage says that {prompt} and {completion} tokens make {total}"
