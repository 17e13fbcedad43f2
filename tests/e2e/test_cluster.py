"""Worker processes, and what happens when one of them or the coordinator is lost."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import openai
import pytest

from support.programs import wait_until
from support.traffic import slowed

RANKS = ("--tensor-parallel-size", 3)


@pytest.fixture(scope="module")
def server(serve, tiny_model):
    return serve(f"{tiny_model}:w8a8kv8", *RANKS)


def worker_pids(server):
    return [rank["pid"] for rank in server.replica()["ranks"]]


def state(pid):
    """The kernel's letter for the process, or None once it is reaped."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def start_stream(server):
    return server.client.completions.create(
        model=server.model,
        prompt=list(range(20, 70)),
        max_tokens=600,
        seed=1,
        frequency_penalty=0.5,
        stream=True,
        timeout=120,
        extra_body={"ignore_eos": True},
    )


def stream(server, fault=lambda: None):
    """A long seeded answer, with `fault` called after its first chunk."""
    with slowed(server.url):
        chunks = start_stream(server)
        first = next(chunks)
        fault()
    return "".join(chunk.choices[0].text for chunk in [first, *chunks])


@pytest.mark.parametrize(
    ("sent", "rank", "logged"),
    [
        (signal.SIGKILL, 0, "rank 0 (pid {pid}) died of signal 9"),
        (signal.SIGSTOP, 1, "rank 1 made no progress for 10 s"),
    ],
)
def test_a_stream_outlives_a_worker(server, sent, rank, logged):
    expected = stream(server)
    before = worker_pids(server)
    assert len(set(before)) == 3
    assert stream(server, lambda: os.kill(before[rank], sent)) == expected
    assert logged.format(pid=before[rank]) in server.log()
    assert [state(pid) for pid in before] == [None] * 3


def test_a_replica_that_cannot_be_rebuilt_ends_the_server(serve, run_quarot, tiny_model, tmp_path):
    checkpoint = tmp_path / "checkpoint"
    run_quarot("quantize", tiny_model, "--scheme", "w8a8kv8", "-o", checkpoint)
    server = serve(checkpoint, *RANKS)
    pid = worker_pids(server)[2]
    shutil.rmtree(checkpoint)
    with pytest.raises(openai.APIError, match="rank 2"):
        stream(server, lambda: os.kill(pid, signal.SIGKILL))
    assert server.process.wait(30) == 1
    assert "rank 2" in server.log().splitlines()[-1]


def test_workers_exit_when_the_coordinator_is_killed(serve, tiny_model):
    server = serve(f"{tiny_model}:w8a8kv8", *RANKS)
    pids = worker_pids(server)
    # The other two are left waiting for the stopped one inside a step.
    with slowed(server.url), start_stream(server) as chunks:
        next(chunks)
        os.kill(pids[1], signal.SIGSTOP)
        server.wait_until(lambda: state(pids[1]) == "T")
        server.process.kill()
    wait_until(lambda: all(state(pid) in (None, "Z") for pid in pids), server.log, timeout=5)
