"""Measures the load tester itself, against a mock with known delays.

python tests/bench/loadtest_check.py build/quarot
"""

import heapq
import json
import resource
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# As long as a chunk from a real server.
CHUNK = {
    "id": "chatcmpl-0123456789abcdef01234567",
    "object": "chat.completion.chunk",
    "created": 1798888888,
    "model": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "choices": [{"index": 0, "delta": {"content": " a"}, "logprobs": None, "finish_reason": None}],
    "usage": None,
}
HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def frame(*events):
    data = b"".join(b"data: %s\n\n" % event.encode() for event in events)
    return b"%x\r\n%s\r\n" % (len(data), data)


def serve(listener, client, ttft, gap, tokens):
    """Sends each stream a token every `gap` seconds, one a packet, until `client` ends."""
    token = frame(json.dumps(CHUNK, separators=(",", ":")))
    end = {"choices": [{"finish_reason": "length"}], "usage": {"completion_tokens": tokens}}
    last = token + frame(json.dumps(end), "[DONE]") + b"0\r\n\r\n"
    selector = selectors.SelectSelector()  # epoll would round its waits up to a millisecond
    selector.register(listener, selectors.EVENT_READ)
    due = []
    while due or client.poll() is None:
        if selector.select(max(0, due[0][0] - time.monotonic()) if due else 0.1):
            stream = listener.accept()[0]
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if stream.recv(1 << 16).startswith(b"POST /tokenize"):
                stream.close()
                continue
            stream.sendall(HEAD)
            heapq.heappush(due, (time.monotonic() + ttft, stream.fileno(), stream, tokens))
        for _ in range(20):
            if not due or due[0][0] > time.monotonic():
                break
            when, number, stream, left = heapq.heappop(due)
            stream.sendall(token if left > 1 else last)
            if left > 1:
                heapq.heappush(due, (when + gap, number, stream, left - 1))
            else:
                stream.close()


def measure(binary, flags, ttft, gap, tokens):
    """The load tester's results, and the CPU-seconds that it used."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with (
        socket.create_server(("127.0.0.1", 0), backlog=4096) as listener,
        tempfile.TemporaryDirectory() as folder,
    ):
        url, file = f"127.0.0.1:{listener.getsockname()[1]}", Path(folder, "result.json")
        command = [binary, "loadtest", "--base-url", url, "--model", "m", "-o", file]
        with subprocess.Popen([*command, *flags.split()], stdout=subprocess.DEVNULL) as client:
            serve(listener, client, ttft, gap, tokens)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return json.loads(file.read_text()), sum(after[:2]) - sum(before[:2])


def main(binary):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    result, _ = measure(binary, "--num-prompts 100 --request-rate 20", 0.2, 0.02, 51)
    for name, known in [("ttft", 200), ("itl", 20), ("tpot", 20), ("e2el", 1200)]:
        median = result[f"{name}_ms"]["p50"]
        print(f"{name}: {median:.2f} ms for {known} ms ({median / known - 1:+.2%})")
    result, cpu = measure(binary, "--num-prompts 2000", 0.04, 0.04, 250)
    print(
        f"{result['completed']} streams, {result['output_tokens_per_s']:.0f} tokens/s, "
        f"{cpu / result['duration_s']:.0%} of a core, "
        f"{cpu / result['output_tokens'] * 1e6:.1f} us a token"
    )


if __name__ == "__main__":
    main(sys.argv[1])
