"""Filter a server's log so that it can leave the node: no part of a client's request or answer may remain.

Engines quote requests in log records, warnings and exceptions, so a list of what to remove could never be complete. We
list what is kept instead. The start-up is kept whole, since no client can have reached the server yet. After it, only
text that matches the patterns below is kept.
"""

from __future__ import annotations

import itertools
import re
from typing import Iterator, NamedTuple

from . import redact

WORKER_FAILED = r"Exception in worker|Worker failed|(?:WorkerProc|Scheduler) hit an exception|Worker \w+ pid \d+ died"
TRACEBACK = r"Traceback \(most recent call last\)|Fatal Python error"
_HIDDEN = "?"  # stands for the source code of a traceback frame that was removed
_LONGEST = 1000  # patterns are matched against only this many characters of a line


def _any_of(*forms: str) -> re.Pattern[str]:
    return re.compile("|".join(forms), re.ASCII)


_LEVEL = "(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)"
_HEADER = re.compile(
    r"(?:\([\w:]+ pid=\d+(?:, ip=[\d.]+)?\) ){0,2}"  # a process of vLLM's, or of Ray's
    r"(?:\[rank\d+\]: )?"  # torch
    rf"(?:{_LEVEL} \d\d-\d\d [\d:.]+ \[?[\w./]+\.py:\d+\] ?"  # vLLM
    r"|\[\d{4}-\d\d-\d\d [\d:.]+(?: [A-Z_]+\d+)*\] ?)?"  # SGLang
    rf"(?:{_LEVEL}: +)?"  # uvicorn
    r"(?: +\| )?",  # a member of an exception group
    re.ASCII,
)
# Lines that show that a server is starting.
_STARTS = _any_of(r"vLLM API server version \d", r"non-default args: \{", r"server_args=(?:ServerArgs\(|\{)")
# Lines that show that clients can reach the server, which ends the start-up.
_SERVES = _any_of(
    r"Available routes are|Starting vLLM (?:API )?server|The server is fired up|Prefill batch",
    r"Started server process|Application startup complete|Uvicorn running",
    r' HTTP/\d\.\d" \d{3}',
)
_REQUEST = _any_of(r"(?:Received|Added) request|(?:Receive|Finish)[ \w]*: obj=", r"(?:input|token)_ids\W{1,4}\[\d")

_ID = r"[\w-]{1,100}"
_ROUTE = (
    r"/(?:health|health_generate|metrics|ping|version|generate|tokenize|detokenize"
    r"|v1/(?:models|completions|chat/completions|embeddings|responses|messages))"
)
_FIGURE = r"[\w #()/-]{1,40}: [\d.]+(?:%| tokens/s| reqs)?"
# The harmless beginnings of known log records. The rest of the line is removed.
_RECORD = _any_of(
    rf"(?:Received|Added|Finished|Aborted) request {_ID}[.:]?",
    rf"Generated response {_ID}|Request {_ID} (?:details:|aborted\.|failed)",
    rf"(?:Receive|Finish): obj=\w+\(rid='{_ID}'",
    rf"(?:Avg prompt throughput|Engine \d+: Avg prompt throughput): [\d.]+ tokens/s(?:, {_FIGURE})*\.?",
    rf"(?:Prefill|Decode) batch(?: \[\d+\])?(?:, {_FIGURE})*",
    rf"Prefix cache hit rate: {_FIGURE}, {_FIGURE}",
    r"Available routes are:|Route: /[\w/{}.-]*, Methods: [A-Z, ]+$|The server is fired up and ready to roll!",
    r"(?:Started|Finished) server process \[\d+\]|Uvicorn running on (?:https?://[\w.:\[\]]+|socket)",
    r"Waiting for application \w+\.$|Application \w+ complete\.$|Shutting down",
    r"Exception in ASGI application|Exception in worker \w+ while processing method \w+",
    r"Worker \w+ pid \d+ died, exit code: -?\d+|Killing local vLLM worker processes",
    r"Traceback \(most recent call last\):|During handling of the above exception, another exception occurred:",
    r"The above exception was the direct cause of the following exception:",
    r"(?:Current thread|Thread) 0x[\da-f]+ \(most recent call first\):",
    r"\[BI100_PROFILE\] \S+ [\d.]+ ms|\[(?:paged_attn|sparse_patch|bi100_compat)\] .*|bi100: .*",  # our own
)
_POLL = re.compile(r'"GET \S+ HTTP/\d\.\d" 2\d\d')
_ACCESS = re.compile(rf'([\da-f.:]+ - "[A-Z]{{3,7}} )({_ROUTE}(?![^ ?…]))?(\S*)( HTTP/\d\.\d" \d{{3}})[A-Za-z ]*$')
# Matches only frames in installed code, since a client's prompt may itself contain a traceback.
_FRAME = re.compile(
    r'  File "(?:<frozen [\w.]+>|[\w./+-]*/(?:site-packages|dist-packages|python3[\d.]*|vllm|sglang)/[\w./+-]+)"'
    r", line \d+(?P<has_source>,)? in [\w<>.]+$",
    re.ASCII,
)
_EXCEPTION = re.compile(r"(?:\w+\.)*[A-Z]\w*(?:: |$)", re.ASCII)
# The harmless beginnings of exception messages, which name only code, files and sizes.
_MESSAGE = _any_of(
    r"name '\w+' is not defined|(?:module '[\w.]+'|'[\w.]+' object) has no attribute '\w+'",
    r"'[\w.]+' object is not \w+|No module named '[\w.]+'|cannot import name '\w+' from '[\w.]+'",
    r"[\w./+-]+\.so[\d.]*: (?:cannot open shared object file|undefined symbol: \w+)",
    r"[\w.<>]+\(\) (?:missing \d+ required [\w-]+ arguments?|takes [\w ]+ given|got [a-z ]+ argument '\w+')",
    r"CUDA out of memory\. Tried to allocate [\d.]+ \w+|CUDA error: [\w -]+|\[Errno \d+\] [A-Za-z ]+",
    r"shape '\[[-\d, ]+\]' is invalid for input of size \d+|mat1 and mat2 shapes cannot be multiplied \([\dx and]+\)",
    r"The size of tensor a \(\d+\) must match the size of tensor b \(\d+\) at non-singleton dimension \d+",
)
# Fixed phrases that point to a failure. They are kept from a line even if its format is unknown.
_FAILURE_PHRASE = _any_of(
    WORKER_FAILED,
    TRACEBACK,
    r"Segmentation fault|Bus error|Illegal instruction|core dumped|out of memory|illegal memory access",
    r"device-side assert|NCCL error|Watchdog timeout|Engine iteration timed out|[Aa]ddress already in use",
    r"No space left on device|No such file or directory|Permission denied|unrecognized arguments",
    r"\b(?:Assertion|Attribute|Import|Index|Key|Name|NotImplemented|OS|Runtime|Timeout|Type|Value)Error\b",
    r"EngineDeadError",
)


class _CutLine(NamedTuple):
    """One line of the log after filtering."""

    header: str
    kept: str  # the part of the text after the header that may be shown
    left_out: int  # the number of characters removed


def shareable(log: str, from_start: bool = False) -> str:
    """Return the log with all text that may come from a client replaced by a count of its characters.

    `from_start` says that the log begins at the server's start. Otherwise it may begin anywhere, even within a line.
    """
    lines = []
    for (header, kept), alike in itertools.groupby(_cut_lines(log, from_start), lambda line: (line.header, line.kept)):
        counts = [line.left_out for line in alike]
        if not kept and any(counts):  # one total, since the lines' lengths would reveal the text's shape
            counts = [sum(counts)]
        lines += [f"{header}{kept}{_gap(count, kept)}" for count in counts]
    return "\n".join(lines)


def without_polls(log: str) -> str:
    """Return the log without the lines of successful GET requests, such as health checks and reads of metrics."""
    return "\n".join(line for line in log.split("\n") if not _POLL.search(line))


def without_header(line: str) -> str:
    """Return a line without the process, level, time and source that an engine puts before it."""
    return line[len(_matching_start(_HEADER, line)) :]


def _gap(count: int, after: str) -> str:
    """Return the note that stands for `count` characters, to follow the text `after`."""
    if not count:
        return ""
    space = " " if after and not after.endswith(" ") else ""
    return f"{space}[{count} characters left out]"


def _cut_lines(log: str, starting: bool) -> Iterator[_CutLine]:
    """Yield each line, filtered. Lines of a start-up are kept whole, and `starting` says that the log begins in one."""
    # The source code of the latest frame of each unfinished traceback. It is keyed by the line's header, since several
    # processes write to one log.
    frame_code: dict[str, str] = {}
    for line in redact.without_colours(log).split("\n"):
        line = line.rstrip("\r")
        header = _matching_start(_HEADER, line)
        text = line[len(header) :]
        if header and _STARTS.match(text):
            starting = True
        elif starting and (_SERVES.search(text) or _REQUEST.search(text)):
            starting = False
        if starting:
            yield _CutLine(header, text, left_out=0)
        elif access := _ACCESS.match(text):
            before, route, rest_of_url, after = access.groups("")
            ellipsis = "…" if rest_of_url else ""
            yield _CutLine(header, f"{before}{route}{ellipsis}{after}", left_out=0)
        else:
            kept = (
                _kept_of_traceback(text, header, frame_code) or _matching_start(_RECORD, text) or _failure_phrases(text)
            )
            yield _CutLine(header, kept, _left_out(text, kept))


def _left_out(text: str, kept: str) -> int:
    """Return how many characters are removed from a line.

    An error message may quote a line that was filtered before. That line keeps its earlier count.
    """
    earlier_gap = re.fullmatch(r" ?\[(\d{1,12}) characters left out\]", text[len(kept) :])
    if earlier_gap:
        return int(earlier_gap[1])
    return max(0, len(text.rstrip()) - len(kept))


def _matching_start(form: re.Pattern[str], text: str) -> str:
    """Return the start of the text that matches the pattern, or an empty text."""
    match = form.match(text[:_LONGEST])
    return match[0] if match else ""


def _kept_of_traceback(text: str, header: str, frame_code: dict[str, str]) -> str:
    """Return what may be shown of a traceback's line: a frame, its source code, or the final exception.

    Return an empty text for any other line. Updates `frame_code`, which tracks the unfinished tracebacks.
    """
    code = frame_code.pop(header, None)
    if frame := _FRAME.match(text):
        if frame["has_source"]:
            frame_code[header] = ""
        return text
    if code is None:
        return ""
    if text.startswith("    ") and code != _HIDDEN:
        frame_code[header] = code + text
        return text
    if text.startswith("  "):  # a frame outside installed code, or its source
        frame_code[header] = _HIDDEN
        return ""
    return _kept_of_exception(text, code)


def _kept_of_exception(text: str, code: str) -> str:
    """Return what may be shown of an exception's line.

    The whole message is kept only if it is a string literal in `code`, the source of the frame that raised it.
    """
    name = _matching_start(_EXCEPTION, text)
    if not name:
        return ""
    message = text[len(name) :]
    if f'"{message}"' in code or f"'{message}'" in code:
        return text
    return name + (_matching_start(_MESSAGE, message) or _failure_phrases(message))


def _failure_phrases(text: str) -> str:
    """Return the known failure phrases in a line.

    A line that logs a request gives none, since a prompt may hold them.
    """
    if _REQUEST.search(text):
        return ""
    return " … ".join(dict.fromkeys(_FAILURE_PHRASE.findall(text[:_LONGEST])))
