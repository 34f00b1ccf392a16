"""A comparison as rows, which the terminal and the page both show."""

from __future__ import annotations

from collections.abc import Callable

from ...module_utils._base.text import first_few
from .._reporting import tables, wording
from .._rollout.state import Json
from . import sentence
from .figures import Measure

_ANSWERS_SHOWN = 10
HEADINGS = {
    Measure.COLD: "First token, cold",
    Measure.WARM: "First token, warm",
    Measure.DECODE: "Decode",
    Measure.THROUGHPUT: "Throughput",
}


def amount(measure: Measure, value: float) -> str:
    """Return a measure's value as text: a duration, or tokens a second."""
    if not measure.is_a_speed:
        return wording.duration(value)
    return f"{value:,.0f}/s" if value >= 99.95 else f"{value:.3g}/s"


def values(figure: Json, release: str) -> tuple[str, str]:
    """Return a release's median, and its value for the slowest tenth."""
    measure = Measure(figure["measure"])
    own = figure[release]
    return amount(measure, own["median"]), amount(measure, own["p10" if measure.is_a_speed else "p90"])


def length(comparison: Json, figure: Json) -> str:
    """Return the cell that says which requests a figure covers: a prompt length, "all", or a number of clients."""
    if figure["measure"] == Measure.THROUGHPUT:
        return wording.count(comparison["clients"], "client")
    return f"{figure['length']:,}" if figure["length"] else "all"


def facts(comparison: Json) -> list[tuple[str, str, str]]:
    """Return each fact's name, and its value for the running release and for the candidate."""
    readers: dict[str, Callable[[Json], str]] = {
        "Generation": lambda release: release["generation"],
        "KV cache": lambda release: f"{release['kv_tokens']:,} tokens" if release["kv_tokens"] else "",
        "Start-up": lambda release: ", ".join(map(wording.duration, release["start_s"])),
        "Failed requests": lambda release: str(len(release["failed"])),
        "Prefill kernel": lambda release: release["kernels"]["prefill"],
        "Long decode kernel": lambda release: release["kernels"]["decode"],
    }
    old = comparison["running"]
    new = comparison["candidate"]
    rows = [(name, read(old), read(new)) for name, read in readers.items()]
    rows += [(f"Timer {name}", _timer(old, name), _timer(new, name)) for name in {**old["timers"], **new["timers"]}]
    return [row for row in rows if row[1] or row[2]]


def _timer(release: Json, name: str) -> str:
    timer = release["timers"].get(name)
    return f"{wording.duration(timer['total_ms'] / 1000 / timer['count'])} a call" if timer else ""


def remarks(comparison: Json) -> list[str]:
    """Return sentences on the gate, on failed requests and on what was left out."""
    lines = [f"At its gate, the candidate failed {reason}" for reason in comparison["gate"]]
    for title, release in (("running release", comparison["running"]), ("candidate", comparison["candidate"])):
        for error, names in wording.grouped(release["failed"], release["failed"].get).items():
            lines.append(f"Failed on the {title}, where {error}: {first_few(names, 3, separator='; ')}.")
    return [*lines, *comparison["left_out"]]


def table(comparison: Json) -> str:
    """Return the comparison as the terminal shows it."""
    figures = [
        {
            "MEASURE": HEADINGS[figure["measure"]],
            "PROMPT TOKENS": length(comparison, figure),
            "REQUESTS": figure["requests"],
            "RUNNING": "{} ({})".format(*values(figure, "running")),
            "CANDIDATE": "{} ({})".format(*values(figure, "candidate")),
            "CHANGE": sentence.change(figure),
        }
        for figure in comparison["figures"]
    ]
    legend = ["Each value is the median, and in brackets that of the slowest tenth. Speeds are in tokens a second."]
    others = [dict(zip(("FACT", "RUNNING", "CANDIDATE"), row, strict=True)) for row in facts(comparison)]
    differing = comparison["answers"]["differing"]
    answers = [
        f"The answer to {answer['request']} {sentence.of_difference(answer)}." for answer in differing[:_ANSWERS_SHOWN]
    ]
    if len(differing) > _ANSWERS_SHOWN:
        answers.append(f"The page has {len(differing) - _ANSWERS_SHOWN:,} more.")
    return tables.paragraphs(
        [comparison["summary"]], [*tables.table(figures), *legend], tables.table(others), answers, remarks(comparison)
    )
