"""What a command, or a running server, spends on a piece of work."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bench.serving import QUAROT
from support.programs import proc_status


class Cost(NamedTuple):
    wall: float  # seconds
    cpu: float  # user and system seconds
    peak: int  # resident bytes


class Row(NamedTuple):
    name: str
    small: int
    large: int
    unit: str
    measure: Callable  # from the Inputs and a size to a Cost


def command_cost(*arguments, typed=None):
    # A child of this process would start with this process's peak; one of GNU time's does not.
    command = ["time", "--format", "%U %S %M", QUAROT, *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.run(command, input=typed, capture_output=True, text=True)
    wall = time.perf_counter() - start
    assert process.returncode == 0, process.stderr
    user, system, kilobytes = process.stderr.split()[-3:]
    return Cost(wall, float(user) + float(system), 1024 * int(kilobytes))


def family_of(pid):
    """A process and its children."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(child for file in lists for child in file.read_text().split())]


def spent_by(pid):
    """The CPU seconds and peak bytes of a process and its children, the dead ones' time too."""
    ticks = kilobytes = 0
    for member in family_of(pid):
        fields = Path(f"/proc/{member}/stat").read_text().rpartition(") ")[2].split()
        ticks += sum(map(int, fields[11:15]))  # utime, stime, cutime and cstime
        kilobytes += proc_status(member, "VmHWM")
    return ticks / os.sysconf("SC_CLK_TCK"), 1024 * kilobytes


def server_cost(server, work):
    """The time until `work` returns, and what the server and its workers spend meanwhile."""
    pid = server.process.pid
    for member in family_of(pid):
        Path(f"/proc/{member}/clear_refs").write_text("5")  # the peak starts again
    before, _ = spent_by(pid)
    start = time.perf_counter()
    work()
    wall = time.perf_counter() - start
    after, peak = spent_by(pid)
    return Cost(wall, after - before, peak)


def start_cost(model):
    """Of `serve`, until it is ready."""
    command = [QUAROT, "serve", model, "--port", "0"]
    log = ""
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if "Ready." in line:
                    return Cost(time.perf_counter() - start, *spent_by(process.pid))
                log += line
        finally:
            process.kill()
    raise AssertionError(log)
