"""Light, mixed load on two replicas, one of which keeps losing a rank. Prints what is held.

Requests differ in prompt, seed and grammar, and one in five is abandoned.
"""

import os
import random
import signal
import time

import requests

from bench.serving import QUAROT, make_parser
from support.cluster import Cluster, Stream
from support.programs import proc_status


def ask(cluster, rng):
    words = " ".join(str(rng.randrange(1000)) for _ in range(rng.randrange(1, 20)))
    body = {"messages": [{"role": "user", "content": words}], "seed": rng.randrange(1 << 30)}
    body["max_tokens"] = rng.randrange(1, 24)
    if rng.random() < 0.3:
        schema = {"name": "n", "schema": {"type": "integer", "minimum": rng.randrange(50)}}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    if rng.random() >= 0.2:
        return Stream(cluster.url, body)
    body |= {"stream": True, "max_tokens": 500}
    requests.post(f"{cluster.url}/v1/chat/completions", json=body, stream=True).close()
    return None


def held(pid):
    descriptors = len(os.listdir(f"/proc/{pid}/fd"))
    return f"{proc_status(pid, 'RssAnon') / 1024:.1f}, {proc_status(pid, 'Threads')}, {descriptors}"


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--rounds-per-minute", type=int, default=60, help="of three requests")
    flags = parser.parse_args()
    rng = random.Random(0)
    with Cluster(QUAROT) as cluster:
        # A small cache is soon full, so that what grows after that is a leak.
        cluster.serve(flags.model, "--tensor-parallel-size", 2, "--kv-cache-memory", "4MiB")
        worker = cluster.worker()
        cluster.await_replicas(2)
        steady = [rank["pid"] for rank in cluster.replicas()[0]["ranks"]]
        print("Private memory in MiB, threads, open files\n")
        print("| Minute | Coordinator | Worker | Rank 0 | Rank 1 |\n|--:|--:|--:|--:|--:|")
        start = time.monotonic()
        for number in range(1, flags.minutes * flags.rounds_per_minute + 1):
            streams = list(filter(None, (ask(cluster, rng) for _ in range(3))))
            if number % 20 == 10:
                cluster.await_replicas(2)
                os.kill(rng.choice(cluster.replicas()[1]["ranks"])["pid"], signal.SIGKILL)
            for stream in streams:
                stream.result()
            time.sleep(max(0, start + 60 * number / flags.rounds_per_minute - time.monotonic()))
            if number % flags.rounds_per_minute == 0:
                cells = map(held, [cluster.head.pid, worker.pid, *steady])
                print(f"| {number // flags.rounds_per_minute} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
