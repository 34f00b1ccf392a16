"""What the engine's own parser and configuration make of a server's command."""

from __future__ import annotations

import inspect
import json
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Iterable, Mapping, Sequence

from .._base.errors import Refusal
from .._base.machine import Context, Machine, answer
from .._base.settings import fill
from .._base.store import digest, fingerprint
from . import ask as program
from . import command, options
from .launch import KEY
from .options import Options

ENGINE_NAMES = {"vllm": "vLLM", "sglang": "SGLang"}
_DTYPES = {"half": "float16", "float": "float32", "float16": "float16", "bfloat16": "bfloat16", "float32": "float32"}


@dataclass(frozen=True)
class Shapes:
    """The sizes and types of one rank's attention.

    If the engine can't be asked, the defaults fill in what `bi100_model` leaves out.
    """

    heads: int = 0
    kv_heads: int = 0
    head_size: int = 0
    dtype: str = "float16"
    block_size: int = 16
    kv_cache_dtype: str = "auto"
    sliding_window: int | None = None
    max_batched_tokens: int = 2048
    max_model_len: int = 2048

    def overridden(self, given: Mapping[str, Any]) -> Shapes:
        """Return these shapes with the values that bi100_model gives."""
        keys = [shape.name for shape in fields(self)]
        if unknown := [key for key in given if key not in keys]:
            raise Refusal(f"bi100_model has an unknown key `{unknown[0]}`. The choices are: {', '.join(keys)}.")
        overrides = {key: int(value) if str(value).isdecimal() else value for key, value in given.items()}
        shapes = fill(Shapes, {**vars(self), **overrides})
        if shapes.dtype not in _DTYPES:
            raise Refusal(f"The dtype `{shapes.dtype}` is unknown. The choices are: {', '.join(_DTYPES)}.")
        return replace(shapes, dtype=_DTYPES[shapes.dtype])

    @property
    def known(self) -> bool:
        return all(isinstance(size, int) and size > 0 for size in (self.heads, self.kv_heads, self.head_size))


@dataclass(frozen=True)
class Facts:
    """The configuration that the engine makes of a command."""

    version: str
    model: str
    folder: str  # the model's, where it has one
    ranks: int
    chunked: bool
    prefix_caching: bool
    quantization: str | None
    shapes: Shapes
    cards: int = 0  # how many cards the server needs on this machine
    config: str = ""  # the hash of the model's config.json
    generates: bool = True  # False for a model that only embeds, scores or classifies


@dataclass(frozen=True)
class Invocation:
    """The engine's entry point and arguments, and what they are run with."""

    words: Sequence[str] = field(repr=False)
    context: Context

    @property
    def engine(self) -> str:
        """The engine's name. A site's own program is taken to have vLLM's flags."""
        return command.engine(self.words) or "vllm"

    def key(self) -> str:
        """Return a hash of the words, the folder, and the variables that may change how the engine reads them."""
        prefixes = ("VLLM_", "SGLANG_", "HF_", "PYTHON", "CUDA_", "IX_")
        env = {name: value for name, value in self.context.env.items() if name.startswith(prefixes) and name != KEY}
        return fingerprint([self.words, self.context.dir, env])

    def config_files(self) -> list[str]:
        name = command.option(self.words, "--config")
        return [self.context.path(name)] if name else []


@dataclass(frozen=True)
class Answer:
    """What the engine said of an invocation.

    The answer stays valid while three things are unchanged: the invocation, whose hash is `key`; the engine's files,
    whose hash is `tree`; and the other files in `reads`, which maps their paths to their hashes.

    If there is an `error`, `stage` says how far the engine got: `import`, `flags` or `config`.
    """

    key: str = ""
    tree: str = ""
    engine: str = "vllm"
    reads: Mapping[str, str | None] = field(default_factory=dict)
    port: int | None = None
    host: str | None = None
    tls: bool = False
    client_certs: bool = False  # the server requires client certificates
    own_keys: bool = False  # its flags or its config file give API keys, so it ignores the variable
    portless: str = ""  # a flag, such as --uds, that keeps the server from serving HTTP on a port
    options: Mapping[str, Sequence[str]] | None = None  # those of `options.READ` that it was given
    facts: Facts | None = None
    stage: str = ""
    error: str = ""

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Answer:
        facts = data.get("facts")
        if facts:
            facts = fill(Facts, {**facts, "shapes": fill(Shapes, facts["shapes"])})
        return fill(cls, {**data, "facts": facts})

    def dump(self) -> dict[str, Any]:
        return asdict(self)

    def read_options(self, words: Sequence[str]) -> Options | None:
        """Return the server's options as the engine parsed them, or else as the command's `words` show them."""
        if self.options is None:
            return options.of_command(words)
        return options.of(self.options, sglang=self.engine == "sglang")


def hashes(machine: Machine, paths: Iterable[str]) -> dict[str, str | None]:
    """Return the hash of each file, or None for one that isn't there."""
    return {path: digest(file.data if file else None) for path, file in machine.read(paths).items()}


def ask(machine: Machine, python: str, invocation: Invocation, tree: str, timeout: float) -> Answer:
    """Run `ask.py` in the engine's interpreter, and return its answer. A failure becomes the answer's `error`."""
    words = json.dumps([invocation.engine, *invocation.words]).encode()
    try:
        asking_command = [python, "-B", "-c", inspect.getsource(program), *options.READ]
        done = machine.run(asking_command, invocation.context, words, timeout)
        reply = answer(done, "It died")
    except Refusal as refusal:
        reply = {"stage": "import", "error": str(refusal)}
    reads = hashes(machine, [*reply.get("reads", ()), *invocation.config_files()])
    if "facts" in reply:
        reply["facts"]["config"] = reads.get(f"{reply['facts']['folder']}/config.json") or ""
    error = " ".join(reply.get("error", "").split())[:800].rstrip(".")
    question = {"key": invocation.key(), "tree": tree, "engine": invocation.engine}
    return Answer.load({**reply, **question, "reads": reads, "error": error})
