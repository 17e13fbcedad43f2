"""Kills, stops and cuts off workers in mid-stream, and compares each answer with a calm run's.

There are two replicas of two ranks. On loopback, one is the coordinator's and one a worker's. With
--namespaces, each rank has its own host: the coordinator and three workers.
"""

import collections
import contextlib
import itertools
import os
import random
import signal
import statistics

from bench.serving import QUAROT, make_parser
from support.cluster import Cluster, Host, Hub, Relay, Stream
from support.programs import proc_status, wait_until

TOKENS = 120
DIGITS = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 55, "maxItems": 55}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "digits", "schema": DIGITS}}
SAMPLING = [
    {"temperature": 0, "ignore_eos": True},
    {"seed": 1, "frequency_penalty": 0.5, "top_p": 0.9, "ignore_eos": True},
    {"seed": 2, "response_format": SCHEMA},
]
REQUESTS = [
    {"messages": [{"role": "user", "content": f"{index}, go on"}], "max_tokens": TOKENS} | sampling
    for index, sampling in enumerate(2 * SAMPLING)
]


class Worker:
    def __init__(self, cluster, path, *flags):
        self.path = path
        self.start = lambda: cluster.worker(*flags, address=path.address, prefix=path.prefix)
        self.program = self.start()

    def mend(self):
        self.path.mend()
        if self.program.process.poll() is not None:
            self.program = self.start()


def start_workers(cluster, flags):
    common = [flags.model, "--tensor-parallel-size", 2, "--rank-timeout", flags.rank_timeout]
    if not flags.namespaces:
        cluster.serve(*common)
        return [Worker(cluster, Relay(cluster))]
    hub = Hub(cluster)
    cluster.serve(*common, "--nnodes", 2, "--worker-host", Hub.ADDRESS)
    groups = [[], ["--group", "a"], ["--group", "a"]]
    workers = [Worker(cluster, Host(cluster, n), *group) for n, group in enumerate(groups)]
    workers[0].program.find("Dialling .* again: DNS resolution failed")
    hub.publish_name()
    return workers


def parent(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return proc_status(pid, "PPid")


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def strike(kind, ranks, choose):
    """`ranks` maps each pid of a replica to its worker, or to None. Returns the stopped pids."""
    workers = list(dict.fromkeys(filter(None, ranks.values())))
    if kind in ("kill a rank", "stop a rank"):
        send([choose(list(ranks))], signal.SIGKILL if "kill" in kind else signal.SIGSTOP)
    elif kind in ("kill a worker", "end a worker"):
        process = choose(workers).program.process
        process.send_signal(signal.SIGKILL if "kill" in kind else signal.SIGTERM)
        assert process.wait() == (-signal.SIGKILL if "kill" in kind else 0)
    elif kind == "stop a host":
        worker = choose(workers)
        pids = [pid for pid in ranks if ranks[pid] is worker] + [worker.program.pid]
        send(pids, signal.SIGSTOP)
        return pids
    elif kind == "cut off a host":
        choose(workers).path.cut()
    else:
        for worker in workers:
            worker.path.isolate()
    return []


# How many workers the replica must have.
KINDS = {"kill a rank": 0, "stop a rank": 0, "kill a worker": 1, "end a worker": 1}
KINDS |= {"stop a host": 1, "cut off a host": 1, "part two workers": 2}


def run_fault(cluster, workers, kind, expected, choose):
    """The longest pause in any stream, or None if the fault met no stream."""
    by_pid = {worker.program.pid: worker for worker in workers}
    streams = [Stream(cluster.url, body) for body in REQUESTS]
    for stream in streams:
        assert stream.begun.wait(120), cluster.logs()
    busy = [
        {rank["pid"]: by_pid.get(parent(rank["pid"])) for rank in replica["ranks"]}
        for replica in cluster.replicas()
        if replica["running"]
    ]
    fit = [ranks for ranks in busy if len(set(ranks.values()) - {None}) >= KINDS[kind]]
    victim = choose(fit) if fit else {}
    stopped = strike(kind, victim, choose) if victim else []
    # A struck replica finishes nothing, so a stream that it has now must move to finish.
    met = any(each["running"] and each["ranks"][0]["pid"] in victim for each in cluster.replicas())
    met = met or bool(victim) and not lives(cluster, victim) and all(s.is_alive() for s in streams)
    assert [stream.result() for stream in streams] == expected, kind

    send(stopped, signal.SIGCONT)
    for worker in workers:
        worker.mend()
    if met or "a rank" in kind or "a worker" in kind:
        wait_until(lambda: not lives(cluster, victim), cluster.logs)
    cluster.await_replicas(2)
    gaps = (b - a for stream in streams for a, b in itertools.pairwise(stream.times))
    return max(gaps) if met else None


def lives(cluster, pids):
    return any(rank["pid"] in pids for each in cluster.replicas() for rank in each["ranks"])


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--namespaces", action="store_true")
    parser.add_argument("--rank-timeout", type=float, default=1.5)
    flags = parser.parse_args()
    if flags.namespaces:
        Hub.move_into_namespaces()
    choose = random.Random(0).choice
    pauses = collections.defaultdict(list)
    with Cluster(QUAROT) as cluster:
        workers = start_workers(cluster, flags)
        cluster.await_replicas(2)
        expected = [Stream(cluster.url, body).result() for body in REQUESTS]
        assert len(set(expected)) == len(expected) and all(expected), expected
        kinds = [kind for kind, needs in KINDS.items() if needs <= len(workers)]
        for kind in itertools.islice(itertools.cycle(kinds), flags.faults):
            tries = (run_fault(cluster, workers, kind, expected, choose) for _ in range(20))
            pauses[kind].append(next(pause for pause in tries if pause is not None))
    print(f"{flags.faults} faults, each with {len(REQUESTS)} streams, all whole and identical\n")
    print("| Fault | Count | Median pause, s | Longest, s |\n|---|--:|--:|--:|")
    for kind, each in pauses.items():
        print(f"| {kind} | {len(each)} | {statistics.median(each):.2f} | {max(each):.2f} |")


if __name__ == "__main__":
    main()
