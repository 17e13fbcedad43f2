"""Running the programs under test."""

import os
import re
import resource
import subprocess
import time
from pathlib import Path


def run_program(*command, status=0, env=None, timeout=600, cwd=None):
    """Runs it with `env` laid over the environment, checks its exit status, and returns it."""
    process = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        timeout=timeout,
        cwd=cwd,
    )
    assert process.returncode == status, process.stderr
    return process


def wait_until(condition, explain, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
    return result


def proc_status(pid, field):
    """A number from /proc/PID/status."""
    return int(re.search(rf"^{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1])


def raise_open_file_limit():
    """As far as it goes. Returns the new limit."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most


def wait_while_alive(process, condition, explain, timeout=120):
    """Like wait_until, but fails as soon as `process` has ended with the condition unmet."""

    def check():
        ended = process.poll() is not None
        result = condition()
        assert result or not ended, explain()
        return result

    return wait_until(check, explain, timeout)
