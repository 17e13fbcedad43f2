"""Runs the programs of a GPU bundle. Like the rest of the bundle, it needs only Python."""

import json
import os
import re
import site
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent


def use_bundled_libraries():
    """The bundle's own libraries come first, and PyTorch's copies of NVIDIA's last."""
    nvidia = [lib for root in site.getsitepackages() for lib in Path(root).glob("nvidia/*/lib")]
    folders = [HERE / "lib", os.environ.get("LD_LIBRARY_PATH"), *nvidia]
    os.environ["LD_LIBRARY_PATH"] = ":".join(map(str, filter(None, folders)))


def run(*command):
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def report(quarot, *arguments):
    """The JSON report of a quarot command."""
    with tempfile.TemporaryDirectory() as folder:
        run(quarot, *arguments, "-o", Path(folder) / "report.json")
        return json.loads((Path(folder) / "report.json").read_text())


@contextmanager
def start_server(quarot, model, *flags):
    """Yields the URL of `quarot serve`."""
    command = [quarot, "serve", model, *flags, "--port=0", "--disable-log-requests"]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as server:
        try:
            while "Ready." not in (text := Path(log.name).read_text()):
                assert server.poll() is None, text
                time.sleep(0.1)
            yield re.findall(r"http://127\.0\.0\.1:\d+", text)[0]
        finally:
            server.terminate()
