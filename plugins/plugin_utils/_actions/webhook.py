"""Post a notification in the form that its address wants, and find out whether it was taken."""

from __future__ import annotations

import http.client
import json
import queue
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import parse_qsl, urlsplit

from ansible.module_utils.urls import ConnectionError as UrlError
from ansible.module_utils.urls import open_url

from ...module_utils._base import redact
from ...module_utils._base.errors import Failure

TIMEOUT = 10  # seconds for the whole post, from looking up the name to the end of the reply
_MOST_TEXT_BYTES = 2048  # WeCom's limit, which is the lowest
_MOST_REPLY_BYTES = 64 << 10


@dataclass(frozen=True)
class ChatService:
    """A chat service whose bots need their own body format, and may reject a post with status 200."""

    name: str
    path: str  # a path that all its bots' addresses contain, even if self-hosted or proxied
    body: Callable[[str], dict[str, Any]]
    code_key: str  # the reply's key for the result code, where 0 means success
    reason_key: str


def _feishu_body(text: str) -> dict[str, Any]:
    return {"msg_type": "text", "content": {"text": text}}


def _dingtalk_or_wecom_body(text: str) -> dict[str, Any]:
    return {"msgtype": "text", "text": {"content": text}}


CHAT_SERVICES = (
    ChatService("Feishu", "/open-apis/bot/v2/hook/", _feishu_body, "code", "msg"),
    ChatService("DingTalk", "/robot/send/", _dingtalk_or_wecom_body, "errcode", "errmsg"),
    ChatService("WeCom", "/cgi-bin/webhook/send/", _dingtalk_or_wecom_body, "errcode", "errmsg"),
)


def send(url: str, notification: Mapping[str, Any]) -> None:
    """Post the notification, or raise a Failure that doesn't show the address."""
    problems: queue.SimpleQueue[str] = queue.SimpleQueue()
    # A thread enforces the total time limit. A socket's timeout restarts with each byte, and doesn't cover DNS.
    threading.Thread(target=lambda: problems.put(_try_to_post(url, notification)), daemon=True).start()
    try:
        problem = problems.get(timeout=TIMEOUT)
    except queue.Empty:
        problem = f"it took more than {TIMEOUT} s"
    if problem:
        raise Failure(problem)


def _try_to_post(url: str, notification: Mapping[str, Any]) -> str:
    """Return why the post wasn't taken, or nothing if it was."""
    try:
        address = urlsplit(url)
        if address.scheme not in ("http", "https"):
            return "it must begin with http:// or https://"
        for service in CHAT_SERVICES:
            if service.path in f"{address.path}/":
                return _post_to_chat(url, service, notification["text"])
        _open(url, notification).close()
    except HTTPError as error:
        return f"status {error.code}, {error.reason}"
    except URLError as error:
        return str(error.reason)
    except (OSError, ValueError, UrlError, http.client.HTTPException) as error:
        return type(error).__name__  # its text may quote the address
    return ""


def _post_to_chat(url: str, service: ChatService, text: str) -> str:
    """Post the text to a chat service. Return why it wasn't accepted, or an empty string if it was."""
    shortened = text.encode(errors="replace")[:_MOST_TEXT_BYTES].decode(errors="ignore")
    try:
        response = _open(url, service.body(shortened))
    except HTTPError as error:
        response = error  # its body has the code
    with response:
        data = response.read(_MOST_REPLY_BYTES)
    try:
        reply = json.loads(data)
        code = reply[service.code_key]
    except (ValueError, TypeError, KeyError, RecursionError):
        return f"status {response.status}, and the reply isn't {service.name}'s"
    if code == 0:
        return ""
    rejection = f"{service.name} rejected it with code {code}: {reply.get(service.reason_key)}"
    return redact.text(rejection, _tokens(url))[:300]


def _tokens(url: str) -> list[str]:
    """Return the parts of a bot's address that may be its token, which a reply may quote."""
    address = urlsplit(url)
    in_query = [value for _, value in parse_qsl(address.query)]
    return in_query or [address.path.rstrip("/").rpartition("/")[2]]


def _open(url: str, body: Mapping[str, Any]) -> Any:
    """Post the body as JSON, without following redirects, and return the response."""
    return open_url(
        url,
        json.dumps(body),
        {"Content-Type": "application/json"},
        "POST",
        timeout=TIMEOUT,
        follow_redirects="none",
        force_basic_auth=True,
        use_netrc=False,
    )
