"""Runs the commands in deployment files on this machine, on loopback."""

import contextlib
import os
import random
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import requests

from support.paths import BUILD_DIR, ROOT
from support.programs import wait_while_alive
from support.server import KEY

DEPLOY = ROOT / "deploy"
_unused_ports = random.sample(range(20000, 32000), 1000)


def tool(name):
    """A program that run.sh installs. Skips the calling test where there is none."""
    folders = [str(BUILD_DIR / "tools/bin"), os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is missing")


def free_port():
    """Below the ports of outgoing connections, so that it stays free while its server restarts."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port := _unused_ports.pop()))
            return port


class Daemon:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def wait_for(self, url, timeout=120):
        def answers():
            with contextlib.suppress(requests.ConnectionError):
                return requests.get(url, timeout=timeout).ok

        wait_while_alive(self.process, answers, self.log, timeout)

    def stop(self):
        """Sends SIGTERM, and gives the exit status."""
        self.process.terminate()
        return self.process.wait(60)


@contextlib.contextmanager
def daemon(command, **options):
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options) as process,
    ):
        running = Daemon(process, Path(log.name).read_text)
        try:
            yield running
        finally:
            try:
                running.stop()
            finally:
                process.kill()


def chat(url, key=KEY, question="What is the capital of France?", tokens=8):
    """The response to a greedy chat request."""
    headers = {"Authorization": f"Bearer {key}"}
    models = requests.get(f"{url}/v1/models", headers=headers, timeout=60)
    if not models.ok:
        return models
    body = {
        "model": models.json()["data"][0]["id"],
        "messages": [{"role": "user", "content": question}],
        "max_tokens": tokens,
        "temperature": 0,
    }
    return requests.post(f"{url}/v1/chat/completions", json=body, headers=headers, timeout=120)


def answer(url, **options):
    response = chat(url, **options)
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]
