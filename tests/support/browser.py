"""Headless Chromium, driven through its DevTools pipe."""

import base64
import contextlib
import json
import subprocess

from support.programs import wait_until

FLAGS = ["--headless", "--no-sandbox", "--disable-background-networking"]


class Page:
    def __init__(self, process):
        self.process = process
        self.unread = b""
        self.calls = 0
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)

    def call(self, method, **params):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while True:
            while b"\0" not in self.unread:
                piece = self.process.stdout.read1()
                assert piece, "Chromium has exited"
                self.unread += piece
            message, _, self.unread = self.unread.partition(b"\0")
            if (reply := json.loads(message)).get("id") == self.calls:
                assert "error" not in reply, reply
                return reply["result"]

    def open(self, url):
        self.call("Page.navigate", url=url)
        self.wait_for("location.href != 'about:blank' && document.readyState == 'complete'")

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def wait_for(self, expression, timeout=60):
        text = "document.body.innerText"
        return wait_until(lambda: self.evaluate(expression), lambda: self.evaluate(text), timeout)

    def enter(self, element_id, text):
        """Types `text` into the element, and presses Enter."""
        self.evaluate(f"document.getElementById({json.dumps(element_id)}).select()")
        self.evaluate(f"document.getElementById({json.dumps(element_id)}).focus()")
        self.call("Input.insertText", text=text)
        enter = {"key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r"}
        self.call("Input.dispatchKeyEvent", type="keyDown", **enter)

    def save_screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))


@contextlib.contextmanager
def browser_page(profile_folder):
    # Chromium reads commands from descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *FLAGS]
    command += ["--remote-debugging-pipe", f"--user-data-dir={profile_folder}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()
