"""Send the long decodes whose tokens must equal the old release's when `bi100_same_answers` is set."""

from __future__ import annotations

from typing import Sequence

from .asker import Asker
from .records import Reply

TOPIC = "same_answers"
_TOKENS = 1000
# It fills several cache blocks, and no other prompt of the gate begins like it, so the first decode is cold.
_PROMPT = (
    "A lighthouse keeper on a northern island finds a sealed letter under the stairs, dated ninety years ago and "
    "addressed to her by name. Here is the whole of her story, in twelve long chapters.\n\nChapter 1\n\n"
)


def ask(asker: Asker, room: int) -> None:
    """Send the same long decode twice, to a cold cache and to a warm one. `room` limits prompt plus answer."""
    prompt_tokens = len(asker.tokenize(prompt=_PROMPT)) or len(_PROMPT)
    tokens = min(_TOKENS, room - prompt_tokens)
    if tokens < 1:
        asker.skip("the server's length leaves no room for the decode", TOPIC)
        return
    for about in ("the cold decode", "the cached decode"):
        asker.ask(TOPIC, about, _PROMPT, tokens, compiles=True)


def decodes(replies: Sequence[Reply]) -> dict[str, list[str]]:
    """Return each decode's tokens, by its name."""
    answered = (reply for reply in replies if reply.topic == TOPIC and not reply.error)
    return {reply.about: [step.token for step in reply.got.answer] for reply in answered}
