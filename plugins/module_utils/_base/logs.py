"""Cut a server's log down to what may leave the node, which is nothing that a client sent or was sent.

Engines quote requests in records, in warnings and in exceptions, so no list of what to remove is ever complete. We
list what stays: a start-up, which no client can have reached, and after it only the forms below.
"""

from __future__ import annotations

import itertools
import re
from typing import Iterator, NamedTuple

from . import redact

WORKER_FAILED = r"Exception in worker|Worker failed|(?:WorkerProc|Scheduler) hit an exception|Worker \w+ pid \d+ died"
TRACEBACK = r"Traceback \(most recent call last\)|Fatal Python error"
_HIDDEN = "?"  # in place of the code of a frame that was left out
_LONGEST = 1000  # characters of a line in which we look for a form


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
_STARTS = _any_of(r"vLLM API server version \d", r"non-default args: \{", r"server_args=(?:ServerArgs\(|\{)")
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
# How a record begins. What follows the match is left out.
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
# Only of installed code, since a prompt may hold a traceback of the client's own.
_FRAME = re.compile(
    r'  File "(?:<frozen [\w.]+>|[\w./+-]*/(?:site-packages|dist-packages|python3[\d.]*|vllm|sglang)/[\w./+-]+)"'
    r", line \d+(?P<has_source>,)? in [\w<>.]+$",
    re.ASCII,
)
_EXCEPTION = re.compile(r"(?:\w+\.)*[A-Z]\w*(?:: |$)", re.ASCII)
# How the message of an exception begins, where it names only code, files and sizes.
_MESSAGE = _any_of(
    r"name '\w+' is not defined|(?:module '[\w.]+'|'[\w.]+' object) has no attribute '\w+'",
    r"'[\w.]+' object is not \w+|No module named '[\w.]+'|cannot import name '\w+' from '[\w.]+'",
    r"[\w./+-]+\.so[\d.]*: (?:cannot open shared object file|undefined symbol: \w+)",
    r"[\w.<>]+\(\) (?:missing \d+ required [\w-]+ arguments?|takes [\w ]+ given|got [a-z ]+ argument '\w+')",
    r"CUDA out of memory\. Tried to allocate [\d.]+ \w+|CUDA error: [\w -]+|\[Errno \d+\] [A-Za-z ]+",
    r"shape '\[[-\d, ]+\]' is invalid for input of size \d+|mat1 and mat2 shapes cannot be multiplied \([\dx and]+\)",
    r"The size of tensor a \(\d+\) must match the size of tensor b \(\d+\) at non-singleton dimension \d+",
)
# Fixed words, which are worth telling from a line of any format.
_SIGN = _any_of(
    WORKER_FAILED,
    TRACEBACK,
    r"Segmentation fault|Bus error|Illegal instruction|core dumped|out of memory|illegal memory access",
    r"device-side assert|NCCL error|Watchdog timeout|Engine iteration timed out|[Aa]ddress already in use",
    r"No space left on device|No such file or directory|Permission denied|unrecognized arguments",
    r"\b(?:Assertion|Attribute|Import|Index|Key|Name|NotImplemented|OS|Runtime|Timeout|Type|Value)Error\b",
    r"EngineDeadError",
)


class _CutLine(NamedTuple):
    header: str
    kept: str  # of the text after the header
    left_out: int  # characters


def shareable(log: str, from_start: bool = False) -> str:
    """Return the log with a count of characters in place of all that a client may have had a part in.

    `from_start` says that it begins where the server was started. Otherwise it may begin anywhere, even within a line.
    """
    lines = []
    for (header, kept), alike in itertools.groupby(_cut_lines(log, from_start), lambda line: (line.header, line.kept)):
        counts = [line.left_out for line in alike]
        if not kept and any(counts):  # as one, or the lengths would give the shape of a text away
            counts = [sum(counts)]
        lines += [f"{header}{kept}{_gap(count, kept)}" for count in counts]
    return "\n".join(lines)


def without_polls(log: str) -> str:
    """Return the log without the lines of health checks and readings of metrics that went well, which tell nothing."""
    return "\n".join(line for line in log.split("\n") if not _POLL.search(line))


def without_header(line: str) -> str:
    """Return a line without the process, level, time and source that an engine puts before it."""
    return line[len(_beginning(_HEADER, line)) :]


def _gap(count: int, after: str) -> str:
    """Return the note that stands for `count` characters, to follow the text `after`."""
    if not count:
        return ""
    space = " " if after and not after.endswith(" ") else ""
    return f"{space}[{count} characters left out]"


def _cut_lines(log: str, starting: bool) -> Iterator[_CutLine]:
    """Yield what stays of each line. While the server is `starting`, all does."""
    frame_code: dict[str, str] = {}  # by header, the code of the last frame of a traceback that is under way
    for line in redact.without_colours(log).split("\n"):
        line = line.rstrip("\r")
        header = _beginning(_HEADER, line)
        text = line[len(header) :]
        if header and _STARTS.match(text):
            starting = True
        elif starting and (_SERVES.search(text) or _REQUEST.search(text)):
            starting = False
        if starting:
            yield _CutLine(header, text, 0)
        elif access := _ACCESS.match(text):
            before, route, rest_of_url, after = access.groups("")
            ellipsis = "…" if rest_of_url else ""
            yield _CutLine(header, f"{before}{route}{ellipsis}{after}", 0)
        else:
            kept = _of_a_traceback(text, header, frame_code) or _beginning(_RECORD, text) or _signs(text)
            yield _CutLine(header, kept, _left_out(text, kept))


def _left_out(text: str, kept: str) -> int:
    """Count what is cut from a line. One that a message quotes may have been cut before."""
    earlier_gap = re.fullmatch(r" ?\[(\d{1,12}) characters left out\]", text[len(kept) :])
    if earlier_gap:
        return int(earlier_gap[1])
    return max(0, len(text.rstrip()) - len(kept))


def _beginning(form: re.Pattern[str], text: str) -> str:
    """Return the start of the text that has this form, or an empty text."""
    match = form.match(text[:_LONGEST])
    return match[0] if match else ""


def _of_a_traceback(text: str, header: str, frame_code: dict[str, str]) -> str:
    """Return what stays of a frame, of its code, or of the exception that follows them. Updates `frame_code`."""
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
    if text.startswith("  "):  # a frame that we don't know, or its code
        frame_code[header] = _HIDDEN
        return ""
    return _of_an_exception(text, code)


def _of_an_exception(text: str, code: str) -> str:
    """Return what stays of an exception's line. Its message stays whole if it is a literal in the code that raised."""
    name = _beginning(_EXCEPTION, text)
    if not name:
        return ""
    message = text[len(name) :]
    if f'"{message}"' in code or f"'{message}'" in code:
        return text
    return name + (_beginning(_MESSAGE, message) or _signs(message))


def _signs(text: str) -> str:
    """Return the fixed words that a line has, unless it tells of a request."""
    if _REQUEST.search(text):
        return ""
    return " … ".join(dict.fromkeys(_SIGN.findall(text[:_LONGEST])))
