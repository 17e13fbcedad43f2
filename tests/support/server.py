"""A real server on free loopback ports, whose replies are checked as they arrive."""

import contextlib
import re
import subprocess
import tempfile
from pathlib import Path

import httpx2
import openai
import requests

from support import wire
from support.programs import wait_while_alive

KEY = "test-key"


class CheckedBody(httpx2.SyncByteStream):
    def __init__(self, response):
        self.source = response.stream
        self.path, self.status = response.request.url.path, response.status_code
        self.streamed = "event-stream" in response.headers["content-type"]

    def __iter__(self):
        unread = b""
        for piece in self.source:
            unread += piece
            if self.streamed:
                *events, unread = unread.split(b"\n\n")
                for event in events:
                    wire.check_event(self.path, event)
                    yield event + b"\n\n"
        if not self.streamed:
            wire.check_whole(self.path, self.status, unread)
        yield unread

    def close(self):
        self.source.close()


def check_body(response):
    response.stream = CheckedBody(response)


class Server:
    """A ready `quarot serve`, with `url`, `admin_url`, `process`, `client` and `model`."""

    def __init__(self, process, log_file):
        self.process = process
        self.log = log_file.read_text
        self.wait_until(lambda: "Ready." in self.log(), timeout=300)
        self.url, self.admin_url = re.findall(r"http://127\.0\.0\.1:\d+", self.log())[:2]
        self.http = httpx2.Client(event_hooks={"response": [check_body]}, timeout=600)
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=KEY, max_retries=0, http_client=self.http
        )
        self.model = self.client.models.list().data[0].id

    def wait_until(self, condition, timeout=30):
        wait_while_alive(self.process, condition, self.log, timeout)

    def stop(self):
        """Sends SIGTERM. Returns the whole log, which until then may lag behind the replies."""
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log()
        return self.log()

    def post(self, path, **body):
        response = requests.post(self.url + path, json=body, timeout=600)
        if "event-stream" not in response.headers["content-type"]:
            wire.check_whole(path, response.status_code, response.content)
        return response

    def ask(self, path, **body):
        """The JSON of a reply that must succeed."""
        response = self.post(path, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def events(self, path, **body):
        """The events of a stream that must succeed."""
        response = self.post(path, stream=True, **body)
        assert response.status_code == 200, response.text
        *events, rest = response.content.split(b"\n\n")
        values = [wire.check_event(path, event) for event in events]
        assert rest == b"" and (path == "/v1/responses" or values.pop() is None)
        return values

    def replica(self):
        return requests.get(f"{self.admin_url}/status").json()["replicas"][0]


@contextlib.contextmanager
def running_server(binary, model, *flags, port=0):
    command = map(str, [binary, "serve", model, "--port", port, *flags])
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as process:
        try:
            yield Server(process, Path(log.name))
        finally:
            process.kill()
