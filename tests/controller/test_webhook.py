"""Notifications, against a stand-in that answers as the chat services are documented to."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.plugin_utils._actions import webhook

TOKEN = "0f1e2d3c-bot-token"
FEISHU = f"/open-apis/bot/v2/hook/{TOKEN}"
DINGTALK = f"/robot/send?access_token={TOKEN}"
WECOM = f"/cgi-bin/webhook/send?key={TOKEN}"
HALTED = {"format": 1, "event": "halted", "text": "节点 a failed"}


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if self.server.drips:
            return self.drip()
        self.send_response(self.server.status)
        self.end_headers()
        return self.wfile.write(self.server.reply.encode())

    def drip(self):
        """Never pause long enough for a socket's timeout, and never finish."""
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not self.server.over.wait(0.02):
                self.wfile.write(b".")

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.posted, server.status, server.reply, server.drips = [], 200, "", False
        server.over = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "reply", "body"),
    [
        (FEISHU, '{"code": 0, "msg": "success"}', {"msg_type": "text", "content": {"text": "节点 a failed"}}),
        (DINGTALK, '{"errcode": 0, "errmsg": "ok"}', {"msgtype": "text", "text": {"content": "节点 a failed"}}),
        (WECOM, '{"errcode": 0, "errmsg": "ok"}', {"msgtype": "text", "text": {"content": "节点 a failed"}}),
        (f"/proxy{WECOM}", '{"errcode": 0}', {"msgtype": "text", "text": {"content": "节点 a failed"}}),
        ("/services/T0/B0/token", "ok", HALTED),
        ("/robot/sender", "", HALTED),
        ("/hook?next=/robot/send", '{"code": 200}', HALTED),
    ],
)
def test_each_address_gets_the_body_that_it_wants(service, path, reply, body):
    service.reply = reply
    webhook.send(service.url + path, HALTED)
    assert service.posted == [body]


@pytest.mark.parametrize(
    ("path", "status", "reply", "said"),
    [
        (FEISHU, 200, '{"code": 19024, "msg": "Key Words Not Found"}', "Feishu .* 19024: Key Words Not Found"),
        (FEISHU, 400, f'{{"code": 9499, "msg": "Bad {TOKEN}"}}', "Feishu .* 9499: Bad"),
        (DINGTALK, 200, f'{{"errcode": 300001, "errmsg": "no {TOKEN}"}}', "DingTalk .* 300001: no"),
        (WECOM, 200, '{"errcode": 93000, "errmsg": "invalid webhook url"}', "WeCom .* 93000: invalid"),
        (WECOM, 200, "<html>Log in to the proxy</html>", "status 200, and the reply isn't WeCom's"),
        (DINGTALK, 502, "[]", "status 502, and the reply isn't DingTalk's"),
        (f"/{TOKEN}", 500, "", "status 500"),
        (f"/{TOKEN} x", 200, "", "InvalidURL"),
    ],
)
def test_a_post_that_wasnt_taken_fails_without_showing_the_token(service, path, status, reply, said):
    service.status, service.reply = status, reply
    with pytest.raises(Failure, match=said) as failure:
        webhook.send(service.url + path, HALTED)
    assert TOKEN not in str(failure.value)


def test_a_long_text_is_cut_between_characters(service):
    service.reply = '{"errcode": 0}'
    webhook.send(service.url + WECOM, {"text": "节" * 1000})
    assert service.posted[0]["text"]["content"] == "节" * (2048 // 3)


def test_the_limit_is_for_the_whole_post(service, monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT", 0.5)
    service.drips = True
    with pytest.raises(Failure, match=r"more than 0\.5 s|TimeoutError"):
        webhook.send(service.url, HALTED)
