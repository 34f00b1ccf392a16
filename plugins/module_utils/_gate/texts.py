"""Make the long prompts. Each is the same on every server of one model, whatever its flags."""

from __future__ import annotations

import itertools
import random
from functools import cached_property
from typing import List, Union

from .asker import Asker
from .replies import Completion

Text = Union[str, List[int]]
_TEXT = (
    "The night shift checked every rack before the morning traffic came. Each server loaded its model, answered one "
    "short question and went back into the pool. Nobody outside the room noticed, which was the whole point of it. "
)
_LENGTHS = (200, 600, 1500, 5400, 17000)  # the last is a little over two chunks of 8,192


def lengths(chunk: int, room: int) -> tuple[list[int], list[int]]:
    """Return the prompt lengths that are needed, and the optional longer ones. None is longer than `room`.

    The needed ones go up to a prompt that reaches into a third chunk of the prefill.
    """
    needed = 2 * chunk + 32
    fitting = [length for length in _LENGTHS if length <= room]
    for at, length in enumerate(fitting, 1):
        if length > needed:
            return fitting[:at], fitting[at:]
    return [*fitting, *({min(needed + 5, room)} - set(fitting))], []


def timed_length(chunk: int, block: int, room: int) -> int:
    """Return the timed prompt's length: a little over one chunk, so that it reads the paged cache."""
    return min(chunk + 2 * block + 5, max(room // 2, min(room, chunk + 1)))


class Texts:
    """Makes prompts: token ids if the server tokenizes for us, and else text with a character for each token."""

    def __init__(self, asker: Asker) -> None:
        self.asker = asker
        self.token_ids = asker.tokenize(prompt=_TEXT)

    def repeated(self, length: int) -> Text:
        """Return a prompt of that length which repeats one text."""
        if not self.token_ids:
            return (_TEXT * (length // len(_TEXT) + 1))[:length]
        return list(itertools.islice(itertools.cycle(self.token_ids), length))

    def jumble(self, length: int, seed: int | None = 0) -> Text:
        """Return a prompt of words in random order.

        A model predicts repeated text with such certainty that a wrong kernel would hardly change its answer.

        With the same seed, a shorter prompt is a prefix of a longer one. With the seed None, the prompt is new, so not
        even its first block is in a cache.
        """
        generator = random.Random(seed)
        if not self.token_ids:
            return " ".join(generator.choices(_TEXT.split(), k=length))[:length]
        return [self.token_ids[0], *generator.choices(self.token_ids[1:-1], k=length - 1)]

    @cached_property
    def ids(self) -> dict[str, int]:
        """The ids of some tokens, by their text.

        An answer names its tokens by text, and tokenizing that text again may give other tokens. Each token is decoded
        behind another one, so that it has the text that it would have in the middle of an answer.
        """
        candidates = list(dict.fromkeys(self.token_ids[1:-1]))[:24]
        prefix = self.asker.detokenize(candidates[:1]) if candidates else ""
        if not prefix:
            return {}
        spellings = []
        for token in candidates:
            text = self.asker.detokenize([candidates[0], token])
            if text.startswith(prefix):
                spellings.append((text[len(prefix) :], token))
        names = [name for name, _ in spellings]
        return {name: token for name, token in spellings if name and names.count(name) == 1}

    def continued(self, prompt: Text, got: Completion, count: int) -> Text | None:
        """Return the prompt followed by the first `count` tokens of its answer, or None if one's id is unknown."""
        names = [step.token for step in got.tokens[:count]]
        if isinstance(prompt, str):
            return prompt + "".join(names)
        ids = {**self.ids, **{f"token_id:{token}": token for token in self.token_ids}}  # --return-tokens-as-token-ids
        return [*prompt, *(ids[name] for name in names)] if ids.keys() >= set(names) else None
