"""Time the server with several clients at once."""

from __future__ import annotations

import time
from typing import Sequence

from . import timing
from .asker import Asker
from .records import Baseline


def ask(asker: Asker, last_good: Baseline, pauses: Sequence[float]) -> None:
    """Send a burst of concurrent requests. While every burst so far was too slow, pause and send another."""
    for pause in (0, *pauses):
        time.sleep(pause)
        # A prompt this short fills no cache block, so every round does the same work.
        prompts = [f"{number}." for number in range(1, timing.CLIENTS + 1)]
        asker.send_at_once(
            [
                asker.question("throughput", f"the prompt {prompt!r}", prompt, timing.CLIENT_TOKENS, scored=False)
                for prompt in prompts
            ]
        )
        if all(taken.excess <= 1 for taken in timing.throughput(asker.replies, last_good, asker.settings)):
            return
