"""Read what a server's flags offer its clients, and find the changes of flags that reduce its capacity.

Nothing here touches a disk.
"""

from __future__ import annotations

import enum
import json
import operator
from dataclasses import dataclass, field
from typing import Any, Iterator, Mapping, Sequence

from . import command


class Room(enum.Enum):
    """A kind of capacity that flags can reduce. Each value is the name of the gate's check for it."""

    LENGTH = "context_length"
    BATCH = "throughput"
    CACHE = "kv_capacity"
    REUSE = "cache_saving"


_FALLS = operator.lt
_RISES = operator.gt
_CHANGES = operator.ne
# For each kind of capacity: the options of vLLM or SGLang that affect it, and which change of each may reduce it. A
# switch counts as 1 or 0.
_LESS_ROOM = {
    Room.LENGTH: {"max_model_len": _FALLS, "context_length": _FALLS},
    Room.BATCH: {"max_num_seqs": _FALLS, "max_running_requests": _FALLS},
    Room.CACHE: {
        **dict.fromkeys(("gpu_memory_utilization", "mem_fraction_static"), _FALLS),
        **dict.fromkeys(("num_gpu_blocks_override", "kv_cache_memory_bytes", "max_total_tokens"), _FALLS),
        **dict.fromkeys(("tensor_parallel_size", "tp_size", "tp", "pipeline_parallel_size"), _FALLS),
        **dict.fromkeys(("cpu_offload_gb", "enforce_eager", "enable_chunked_prefill"), _FALLS),
        **dict.fromkeys(("max_num_batched_tokens", "max_num_seqs", "enable_lora", "max_loras"), _RISES),
        **dict.fromkeys(("max_model_len", "context_length", "block_size", "dtype", "kv_cache_dtype"), _CHANGES),
        **dict.fromkeys(("speculative_model", "speculative_config", "speculative_algorithm"), _CHANGES),
    },
    Room.REUSE: {"enable_prefix_caching": _FALLS, "no_enable_prefix_caching": _RISES, "disable_radix_cache": _RISES},
}
_SIZES = sorted({name for options in _LESS_ROOM.values() for name in options})
_NAMING = ("served_model_name", "model", "model_tag", "model_path", "lora_modules")
READ = (*_SIZES, *_NAMING, "tool_call_parser", "enable_auto_tool_choice", "reasoning_parser")
_SWITCHED = {"True": "1", "False": "0"}


@dataclass(frozen=True)
class Options:
    """What a server's flags offer its clients. An option that is at its default is left out."""

    names: Sequence[str] = ()  # by which clients may ask for a model
    parsers: Mapping[str, str] = field(default_factory=dict)  # under `tool_parser` and `reasoning_parser`
    sizes: Mapping[str, str] = field(default_factory=dict)  # the values of the options in `_LESS_ROOM`


@dataclass(frozen=True)
class Change:
    """One option's old and new value. None stands for the engine's default."""

    option: str
    old: str | None
    new: str | None

    def __str__(self) -> str:
        return f"--{self.option.replace('_', '-')} goes from {self.old or 'its default'} to {self.new or 'its default'}"


def of(given: Mapping[str, Sequence[str]], sglang: bool = False) -> Options:
    """Return the `Options` for these values of the options in `READ`. A switch has the value "True" or "False"."""
    first = {name: words[0] for name, words in given.items() if words}
    path = first.get("model_tag") or first.get("model") or first.get("model_path")
    served = given.get("served_model_name") or ([path] if path else [])
    adapters = [_adapter_name(word) for word in given.get("lora_modules", ())]
    parses_tools = sglang or first.get("enable_auto_tool_choice") == "True"
    parsers = {
        "tool_parser": first.get("tool_call_parser") if parses_tools else None,
        "reasoning_parser": first.get("reasoning_parser"),
    }
    return Options(
        names=[*served, *adapters],
        parsers={kind: parser for kind, parser in parsers.items() if parser},
        sizes={name: first[name] for name in _SIZES if name in first},
    )


def _adapter_name(word: str) -> str:
    """Return the name in a word of --lora-modules, which is NAME=PATH or JSON."""
    try:
        return str(json.loads(word)["name"])
    except (ValueError, KeyError, TypeError):
        return word.partition("=")[0]


def of_command(words: Sequence[str]) -> Options | None:
    """Read the command of an engine that can't be asked. Returns None where its words don't show the options."""
    arguments = command.server_words(words) or command.inner(words)
    sglang = command.serves_sglang(arguments)
    if not (sglang or command.server_words(words)) or command.option(arguments, "--config"):
        return None
    given = {}
    for flag, values in command.flags(arguments).items():
        option = flag.lstrip("-").replace("-", "_")
        given[option] = values or ["True"]
    if arguments[1:2] == ["serve"] and arguments[2:] and not arguments[2].startswith("-"):
        given["model_tag"] = [arguments[2]]
    return of(given, sglang)


def load(stored: Mapping[str, Any] | None) -> Options | None:
    return Options(**stored) if stored else None


def less_room(room: Room, old: Options | None, new: Options | None) -> Iterator[Change]:
    """Yield the changes of options that may have reduced this kind of capacity."""
    if not (old and new):
        return
    for option, moves in _LESS_ROOM[room].items():
        change = Change(option, old.sizes.get(option), new.sizes.get(option))
        if change.old == change.new:
            continue
        numbers = _numbers(change)
        if numbers is None or moves(numbers[1], numbers[0]):
            yield change


def _numbers(change: Change) -> tuple[float, float] | None:
    """Return the old and the new value, or None where one is a word or the engine's default."""
    # If only one side gives a switch, the other side has the opposite value.
    opposite = {"True": "False", "False": "True"}
    old = change.old or opposite.get(change.new or "", "")
    new = change.new or opposite.get(change.old or "", "")
    try:
        return float(_SWITCHED.get(old, old)), float(_SWITCHED.get(new, new))
    except ValueError:
        return None
