"""The releases that benchmarks/gate.py tries, in lanes. A lane is one lab, and the releases that it gets in turn."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lab.cache import ROOT

RELEASES = ROOT / "tests/support/releases"
REPORTED = RELEASES / "reported"
CUDA_KERNELS = ("safe", "half", "fused", "triton_release", "triton_paged")
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
STANDARD = ("--max-model-len", "100000", "--max-num-batched-tokens", "8192", "--max-num-seqs", "1")
TOOLS = ("--enable-auto-tool-choice", "--tool-call-parser", "llama3_json")
BFLOAT16 = ("--dtype", "bfloat16")

FOR_CLIENTS = (
    *("answer_in_reasoning", "cache_never_hits", "eos_ignored", "guided_ignored", "kv_shrinks", "penalty_kills"),
    *("slow_batch", "tools_unparsed"),
)
ON_TWO_RANKS = ("worker_raises", "worker_dies")
_IN_OTHER_LANES = (*FOR_CLIENTS, *ON_TWO_RANKS, "abort_kills", "multibyte_garbled", "flaky", REPORTED.name)


@dataclass(frozen=True)
class Candidate:
    """A release to try, given by how it differs from its lane's lab."""

    name: str
    flags: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    bad: bool = False
    plans: bool = True  # without, a release that the plan would refuse gets as far as the gate
    canary: bool = True
    asks_old: bool = False  # the server that runs is surveyed before it stops


@dataclass(frozen=True)
class Lane:
    """One lab, and the releases that it gets in turn. A good release is the record for those that follow it."""

    name: str
    releases: Sequence[Candidate]
    lab: Mapping[str, Any] = field(default_factory=dict)  # for `Lab.up`
    engine: str = ""  # a newer one, in place of vLLM 0.6.3
    embeds: bool = False  # its model gives embeddings, and no text
    whole: bool = False  # through site.yml
    balanced: bool = False  # behind HAProxy, and under load


def kernel(name: str, *flags: str) -> Candidate:
    """Return a good release that serves with this prefill kernel."""
    policy = "triton" if name.startswith("triton") else "fastest"
    return Candidate(" ".join((name, *flags)), flags, {"bi100_prefill_kernels": [name], "bi100_prefill_policy": policy})


def patched(name: str, *flags: str, bad: bool = True, **settings: object) -> Candidate:
    """Return a release with this folder of tests/support/releases as its patch."""
    return Candidate(" ".join((name, *flags)), flags, {"bi100_patch_dirs": [str(RELEASES / name)], **settings}, bad)


def flagged(*flags: str, bad: bool = False) -> Candidate:
    return Candidate(" ".join(flags), flags, bad=bad)


def unchanged(number: int) -> Candidate:
    """Return a release that only changes a variable which nothing reads."""
    return Candidate(f"unchanged {number}", settings={"bi100_service_env": {"RELEASE": str(number)}})


def with_settings(release: Candidate, **settings: object) -> Candidate:
    return replace(release, settings={**release.settings, **settings})


def untimed(release: Candidate) -> Candidate:
    """Lift the speed limits for a release that really is slower on a CPU.

    That is one under Triton's interpreter, or a real model in emulated bfloat16.
    """
    return with_settings(release, bi100_first_token_ratio=1000, bi100_token_time_ratio=1000)


def chunks(size: int) -> tuple[str, str]:
    return "--max-num-batched-tokens", str(size)


SAFE = kernel("safe")
RENAMED = flagged("--served-model-name", "other", bad=True)


def client_lanes() -> Iterator[Lane]:
    """Yield the regressions in what clients rely on, beside the tokens of a plain prompt."""
    unplanned = replace(RENAMED, name=f"{RENAMED.name}, past the plan", plans=False)
    yield Lane("clients", [SAFE, *map(patched, FOR_CLIENTS), RENAMED, unplanned], {"flags": TOOLS})
    behind_flags = [patched("kv_shrinks", *chunks(128)), patched("slow_batch", "--max-num-seqs", "16")]
    yield Lane("clients, with a flag that explains less", [SAFE, *behind_flags])
    yield Lane("clients, default front end", [SAFE, patched("abort_kills")], {"default_front_end": True})
    yield Lane("clients, SmolLM2", [SAFE, patched("multibyte_garbled")], {"model": SMOLLM})


def reported_lanes() -> Iterator[Lane]:
    """Yield the regressions from public bug reports, which were looked up after the survey was written."""
    reported = {path.parent.name: patched(f"reported/{path.parent.name}") for path in sorted(REPORTED.glob("*/*.yml"))}
    needs_front_end = reported.pop("hang_up_ignored")
    yield Lane("reported", [SAFE, *reported.values()], {"flags": TOOLS})
    yield Lane("reported, default front end", [SAFE, needs_front_end], {"default_front_end": True})


def unchanged_lanes() -> Iterator[Lane]:
    yield Lane("no real change", [unchanged(number) for number in range(21)], {"flags": TOOLS})


def wrong_on_one_rank(other_chunks: int) -> list[Candidate]:
    wrong = [patched(path.name) for path in sorted(RELEASES.iterdir()) if path.name not in _IN_OTHER_LANES]
    return [*wrong, patched("all_wrong", *chunks(other_chunks)), patched("all_wrong", "--max-logprobs", "0")]


def wrong_lanes() -> Iterator[Lane]:
    uneven = flagged(*chunks(200), bad=True)  # vLLM dies of a chunk that isn't whole cache blocks
    yield Lane("wrong", [SAFE, *wrong_on_one_rank(256), uneven])
    yield Lane("wrong, first rollout", [patched("all_wrong")])
    yield Lane("wrong, two ranks", [SAFE, *map(patched, ON_TWO_RANKS)], {"tp": 2})


def good_lanes() -> Iterator[Lane]:
    """Yield changes of chunks, kernels, precisions, ranks and limits, which must all pass."""
    yield Lane("chunks", [SAFE, *(kernel("safe", *chunks(size)) for size in (32, 208, 512, 1024)), SAFE])
    yield Lane("log-probabilities", [SAFE, *(kernel("safe", "--max-logprobs", top) for top in "02"), SAFE])
    shorter = ("--max-model-len", "1024")
    one_at_a_time = flagged(*shorter, "--max-num-seqs", "1")
    smaller_cache = flagged(*shorter, "--num-gpu-blocks-override", "130")
    yield Lane("less room", [SAFE, flagged(*shorter), one_at_a_time, smaller_cache])
    precisions = [kernel("safe", *BFLOAT16), kernel("fused", *BFLOAT16, *chunks(128)), kernel("half", *BFLOAT16)]
    yield Lane("precisions", [SAFE, *precisions, SAFE])
    yield Lane("chunks, fused", [kernel("fused", *chunks(size)) for size in (64, 48, 256, 768, 128)])
    each_to_each = ("safe", "half", "fused", "safe", "fused", "half", "safe")
    yield Lane("kernels in bfloat16", [kernel(name, *BFLOAT16) for name in each_to_each])
    two = ("--tensor-parallel-size", "2")
    yield Lane("ranks", [SAFE, kernel("safe", *two), kernel("fused", *two, *BFLOAT16), SAFE])
    yield Lane("kernels", [SAFE, *(untimed(kernel(name)) for name in CUDA_KERNELS[3:]), kernel("fused")])


def old_fault_lanes() -> Iterator[Lane]:
    """Yield releases that keep a fault of the old server's, which is excused until a release has fixed it."""

    def keeping(fault: str, accept: str) -> list[Candidate]:
        first = patched(fault, bad=False, bi100_accept=[accept])
        second = patched(fault, bad=False, bi100_service_env={"RELEASE": "2"})
        return [first, replace(second, name=f"{fault}, like the old server", asks_old=True)]

    fix = with_settings(replace(SAFE, name="the fix, which changes answers"), bi100_accept_answers=True)
    after_the_fix = replace(patched("system_dropped"), name="system_dropped, once it was fixed")
    yield Lane("old fault", [*keeping("system_dropped", "chat"), patched("chat_fails"), fix, after_the_fix])
    yield Lane("old death", keeping("two_at_once", "survival.together"))


def exact_lanes() -> Iterator[Lane]:
    """Yield a lane with bi100_same_answers, under which another precision is a bad release."""
    releases = [unchanged(0), unchanged(1), flagged(*BFLOAT16, bad=True)]
    yield Lane("same answers", [with_settings(release, bi100_same_answers=True) for release in releases])


def smollm_lanes() -> Iterator[Lane]:
    later = [kernel("safe", *BFLOAT16), kernel("fused", *BFLOAT16, *chunks(256)), patched("far_context", *BFLOAT16)]
    yield Lane("SmolLM2", [SAFE, *map(untimed, later)], {"model": SMOLLM})


def engine_lanes() -> Iterator[Lane]:
    """Yield unchanged releases of an embedding server and of the newer engines."""
    unprobed = {"bi100_patches": ["triton_import"]}  # no prompt of such a server reads the paged cache
    releases = [with_settings(unchanged(number), **unprobed) for number in range(2)]
    yield Lane("embeddings", releases, {"cache_flags": ()}, embeds=True)
    yield Lane("vllm==0.36.0", [unchanged(0), unchanged(1)], engine="vllm==0.36.0")
    unpatched = [with_settings(unchanged(number), bi100_patches=[]) for number in range(2)]
    yield Lane("sglang==1.0.1", unpatched, engine="sglang==1.0.1")


def whole_lanes() -> Iterator[Lane]:
    """Yield a lane that goes through site.yml.

    Its last release is the first to demand the same tokens, so the old server must be asked for its long decodes.
    """
    parameters = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    request = {
        "messages": [{"role": "user", "content": "Is it raining?"}],
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": parameters}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
    }
    prompts = [
        {"request": request, "tool_call": {"name": "weather", "arguments": {"city": "Paris"}}},
        {"request": {"prompt": "Hello", "temperature": -1}, "status": 400, "contains": "temperature"},
    ]
    accepted = replace(with_settings(RENAMED, bi100_accept="model_names"), name="the same, accepted", bad=False)
    demanding = with_settings(accepted, bi100_same_answers=True, bi100_gate_prompts=prompts)
    yield Lane("site.yml", [SAFE, patched("eos_ignored"), RENAMED, demanding], whole=True)


def soak_lanes() -> Iterator[Lane]:
    """Yield a lane under live traffic, of which every node fails 2%.

    The bad release fails half of those requests, and none of the gate's.
    """
    soak: dict[str, Any] = {"bi100_soak": 30, "bi100_canary_weights": [50, 100], "bi100_waves": [1, 1]}
    releases = [
        patched("flaky", bad=False, bi100_service_env={"FLAKY": "0.02"}),
        replace(patched("flaky", bi100_service_env={"FLAKY": "0.5"}, **soak), name="soak, half fail"),
        replace(patched("flaky", bad=False, bi100_service_env={"FLAKY": "0.020"}, **soak), name="soak, 2% fail"),
    ]
    yield Lane("soak", releases, {"nodes": 2, "dtype": "float32"}, whole=True, balanced=True)


def cost_lanes() -> Iterator[Lane]:
    """Yield both gates at the standard service's flags. Their counts of tokens are the same on any device."""
    canary = replace(untimed(unchanged(0)), name="the canary")
    later = replace(untimed(unchanged(1)), name="a later wave", canary=False)
    yield Lane("cost", [canary, later], {"flags": (*STANDARD, *TOOLS), "decode_limit": 32768})


def cuda_lanes() -> Iterator[Lane]:
    """Yield the lanes for a GPU, in float16 and with chunks of 8,192 unless a release says otherwise.

    Each kernel goes to each other: with five kernels, stepping by 1, 2, 3 and 4 makes four rounds.
    """
    cuda = {"device": "cuda"}
    names = [CUDA_KERNELS[step * at % 5] for step in (1, 2, 3, 4) for at in range(5)] + [CUDA_KERNELS[0]]
    for at in range(0, 20, 4):
        yield Lane(f"cuda, kernels {at // 4 + 1}", [*map(kernel, names[at : at + 5])], cuda)
    for name, order in enumerate((("bfloat16", "float32"), ("float32", "bfloat16")), 1):
        yield Lane(
            f"cuda, precisions {name}", [SAFE, *(kernel("safe", "--dtype", dtype) for dtype in order), SAFE], cuda
        )
    yield Lane("cuda, chunks", [SAFE, *(kernel("safe", *chunks(size)) for size in (512, 2048, 4096)), SAFE], cuda)
    yield Lane("cuda, log-probabilities", [SAFE, *(kernel("half", "--max-logprobs", top) for top in "02"), SAFE], cuda)
    yield Lane("cuda, wrong", [SAFE, *wrong_on_one_rank(2048)], cuda)


PARTS = {
    "clients": client_lanes,
    "unchanged": unchanged_lanes,
    "reported": reported_lanes,
    "wrong": wrong_lanes,
    "good": good_lanes,
    "old_faults": old_fault_lanes,
    "exact": exact_lanes,
    "engines": engine_lanes,
    "whole": whole_lanes,
    "cost": cost_lanes,
    "smollm": smollm_lanes,
    "soak": soak_lanes,
    "cuda": cuda_lanes,
}
