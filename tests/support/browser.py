"""Headless Chromium, driven over its DevTools pipe. It resolves no host name."""

import contextlib
import itertools
import json
import shutil
import subprocess

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ("--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--remote-debugging-pipe")
HEIGHT = 800
PHONE = 390


class Browser:
    def __init__(self, process):
        self.process, self.numbers, self.events, self.session = process, itertools.count(1), [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def _read(self):
        message = json.loads(
            b"".join(itertools.takewhile(b"\0".__ne__, iter(lambda: self.process.stdout.read(1), b"")))
        )
        self.events.append(message)
        return message

    def call(self, method, **params):
        number = next(self.numbers)
        self.process.stdin.write(
            json.dumps({"id": number, "method": method, "params": params, **self.session}).encode()
        )
        self.process.stdin.write(b"\0")
        self.process.stdin.flush()
        return next(message for message in iter(self._read, None) if message.get("id") == number)["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path, width=1280):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=HEIGHT, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setScrollbarsHidden", hidden=True)
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        # Read up to the last event of this load, or `back` could take that one for its own.
        while not (self.seen("Page.loadEventFired") and self.seen("Page.frameStoppedLoading")):
            self._read()
        return self

    def back(self):
        history = self.call("Page.getNavigationHistory")
        self.events.clear()
        self.call("Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"])
        while not self.seen("Page.frameStoppedLoading"):
            self._read()
        self.js("new Promise(done => setTimeout(() => requestAnimationFrame(done)))")

    def js(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """Of the elements that match and are displayed."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.js(f"{found}.filter(each => each.checkVisibility()).map(each => each.innerText)")

    def boxes(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})].filter(each => each.checkVisibility())"
        return self.js(f"{found}.map(each => each.getBoundingClientRect().toJSON())")

    def click(self, selector):
        """With the mouse, so that the page gets what only a user's act allows."""
        self.js(f"document.querySelector({json.dumps(selector)}).scrollIntoView({{block: 'center'}})")
        box = self.js(f"document.querySelector({json.dumps(selector)}).getClientRects()[0].toJSON()")
        for kind in ("mousePressed", "mouseReleased"):
            self.call(
                "Input.dispatchMouseEvent", type=kind, x=box["x"] + 4, y=box["y"] + 4, button="left", clickCount=1
            )
        self.js("new Promise(done => setTimeout(() => requestAnimationFrame(done)))")

    def press(self, key):
        code, text = {"Tab": (9, ""), "Enter": (13, "\r"), "ArrowDown": (40, ""), "/": (191, "/")}[key]
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key, windowsVirtualKeyCode=code, text=text)
        self.call("Input.dispatchKeyEvent", type="keyUp", key=key, windowsVirtualKeyCode=code)

    def search(self, text):
        """The nodes that are then listed."""
        self.js("document.getElementById('search').select()")
        self.call("Input.insertText", text=text)
        return self.texts(".node > summary > b")

    def complaints(self):
        return self.seen("Log.entryAdded") + self.seen("Runtime.exceptionThrown")


@contextlib.contextmanager
def browser(profile):
    flags = [*FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}"]
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "-", CHROMIUM, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        yield Browser(process)  # it exits when its pipe closes
