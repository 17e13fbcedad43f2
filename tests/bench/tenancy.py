"""Fair share, a light tenant under a flood, a burst, and the scheduler on a fake clock."""

import asyncio
import contextlib
import json
import math
import random
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import requests

from bench.serving import QUAROT, make_parser
from support.paths import BUILD_DIR, ROOT
from support.programs import proc_status, raise_open_file_limit
from support.server import KEY, running_server
from support.tenants import complete, metric, tenants_text


@contextlib.contextmanager
def shared_server(flags, tenants, *sizes):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(tenants_text(**tenants))
        file.flush()
        access = ["--api-key", KEY, "--tenants", file.name]
        with running_server(QUAROT, flags.model, *access, "--threads", 1, *sizes) as server:
            yield server


@contextlib.contextmanager
def backlog(server, answers):
    """Keeps 16 requests open for each tenant in {name: tokens in an answer}; then ends `server`."""
    stop = threading.Event()

    def client(name):
        while not stop.is_set():
            prompt = random.choices(range(100, 400), k=8)
            complete(server, name, prompt=prompt, max_tokens=answers[name]).raise_for_status()

    with ThreadPoolExecutor(16 * len(answers)) as pool:
        clients = [pool.submit(client, name) for name in answers for _ in range(16)]
        try:
            server.wait_until(lambda: metric(server, "num_requests_waiting") > 0)
            yield
            assert not any(each.done() for each in clients), "a client has failed"
        finally:
            stop.set()
            server.process.kill()


def weights(flags):
    sizes = ["--data-parallel-size", 2, "--max-num-seqs", 4]
    with shared_server(flags, {"three": {"weight": 3}, "one": {}}, *sizes) as server:

        def service(name):
            prompt, cached, output = (
                metric(server, counter, tenant=name)
                for counter in (
                    "prompt_tokens_total",
                    "prefix_cache_hits",
                    "generation_tokens_total",
                )
            )
            return prompt - cached + 2 * output

        with backlog(server, {"three": 16, "one": 32}):
            server.wait_until(lambda: service("one") > 200, timeout=120)
            before = service("three"), service("one")
            time.sleep(flags.seconds)
            three, one = service("three") - before[0], service("one") - before[1]
    print(f"weights 3:1 on two replicas: service {three:.0f} to {one:.0f}, {three / one:.2f}:1")


def light(flags):
    def p99():
        times = []
        for _ in range(flags.samples):
            start = time.monotonic()
            prompt = random.choices(range(100, 400), k=16)
            with complete(server, "light", prompt=prompt, max_tokens=1, stream=True) as reply:
                reply.raise_for_status()
                times.append(time.monotonic() - start)
                assert "[DONE]" in reply.text
        return sorted(times)[math.ceil(0.99 * len(times)) - 1]

    sizes = ["--max-num-seqs", 4, "--queue-timeout", 3600]
    with shared_server(flags, {"light": {}, "flood": {}}, *sizes) as server:
        idle = p99()
        with backlog(server, {"flood": 2000}):
            flooded = p99()
    print(f"a light tenant's p99 to first token: {idle:.3f} s idle, {flooded:.3f} s under a flood")


async def send_together(port, count):
    """(whether it was answered, seconds) for each of `count` requests on open connections."""
    body = json.dumps({"prompt": [5] * 20, "max_tokens": 100, "ignore_eos": True})
    head = f"POST /v1/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"

    async def ask(reader, writer):
        start = time.monotonic()
        writer.write((head + body).encode())
        reply = (await reader.read()).decode()
        writer.close()
        answered = '"completion_tokens":100' in reply
        assert answered or (reply.startswith("HTTP/1.1 503") and "Retry-After" in reply), reply
        return answered, time.monotonic() - start

    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(count)]
    return await asyncio.gather(*(ask(*connection) for connection in connections))


def burst(_flags):
    capacity = 64 + 1024
    raise_open_file_limit()
    model = ROOT / "tests/data/format-1"
    with running_server(QUAROT, model, "--threads", 1, "--header-timeout", 300) as server:
        port = int(server.url.rpartition(":")[2])

        def megabytes(field):
            return proc_status(server.process.pid, field) / 1000

        def settle(count):
            replies = asyncio.run(send_together(port, count))
            time.sleep(5)
            assert requests.get(f"{server.url}/health").ok
            return replies, megabytes("VmRSS")

        print(f"resident memory after a load that fits: {settle(capacity - 64)[1]:.1f} MB")
        for _ in range(2):
            replies, after = settle(10 * capacity)
            refused = [seconds for answered, seconds in replies if not answered]
            print(
                f"a burst of {len(replies)}: {len(replies) - len(refused)} answered whole, "
                f"{len(refused)} refused with Retry-After within {max(refused):.2f} s; "
                f"{megabytes('VmHWM'):.1f} MB at most, and {after:.1f} MB 5 s later"
            )


def scheduler(flags):
    for replicas in (1, 64):
        print(f"replicas: {replicas}", flush=True)
        command = [BUILD_DIR / "tests/scheduler_bench", replicas, flags.events]
        subprocess.run(list(map(str, command)), check=True)


def main():
    parts = {part.__name__: part for part in (weights, light, burst, scheduler)}
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--seconds", type=int, default=45, help="of the weights' window")
    parser.add_argument("--samples", type=int, default=100, help="of the light tenant")
    parser.add_argument("--events", type=int, default=1_000_000)
    flags = parser.parse_args()
    for name in [flags.only] if flags.only else parts:
        parts[name](flags)


if __name__ == "__main__":
    main()
