"""The long prompts. Each is the same on every server of one model, whatever its flags."""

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
    """The prompts that reach a third chunk, as far as `room` allows, and the longer ones that could follow."""
    needed = 2 * chunk + 32
    fitting = [length for length in _LENGTHS if length <= room]
    for at, length in enumerate(fitting, 1):
        if length > needed:
            return fitting[:at], fitting[at:]
    return [*fitting, *({min(needed + 5, room)} - set(fitting))], []


def timed_length(chunk: int, block: int, room: int) -> int:
    """A little over one chunk, so that it reads the paged cache."""
    return min(chunk + 2 * block + 5, max(room // 2, min(room, chunk + 1)))


class Texts:
    """As token ids where the server tokenizes for us. Else as text, with as many characters as tokens were wanted."""

    def __init__(self, asker: Asker) -> None:
        self.asker = asker
        self.words = asker.tokenize(prompt=_TEXT)

    def cycle(self, length: int) -> Text:
        if not self.words:
            return (_TEXT * (length // len(_TEXT) + 1))[:length]
        return list(itertools.islice(itertools.cycle(self.words), length))

    def jumble(self, length: int, seed: int | None = 0) -> Text:
        """A model foresees repeated text so surely that a wrong kernel would hardly move its answer.

        With one seed, a shorter one begins a longer. Without, no cache has seen even its first block.
        """
        chance = random.Random(seed)
        if not self.words:
            return " ".join(chance.choices(_TEXT.split(), k=length))[:length]
        return [self.words[0], *chance.choices(self.words[1:-1], k=length - 1)]

    @cached_property
    def ids(self) -> dict[str, int]:
        """Some tokens by their text. Answers name tokens by text, and text doesn't always tokenize as it was made."""
        some, found = list(dict.fromkeys(self.words[1:-1]))[:24], []
        start = self.asker.detokenize(some[:1]) if some else ""
        for token in some if start else ():
            both = self.asker.detokenize([some[0], token])
            found += [(both[len(start) :], token)] if both.startswith(start) else []
        names = [name for name, _ in found]
        return {name: token for name, token in found if name and names.count(name) == 1}

    def continued(self, prompt: Text, got: Completion, count: int) -> Text | None:
        """The prompt with the first `count` tokens of its answer, if they can be told."""
        names = [step.token for step in got.tokens[:count]]
        if isinstance(prompt, str):
            return prompt + "".join(names)
        ids = {**self.ids, **{f"token_id:{token}": token for token in self.words}}  # --return-tokens-as-token-ids
        return [*prompt, *(ids[name] for name in names)] if ids.keys() >= set(names) else None
