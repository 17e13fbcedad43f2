"""Prefill on two ranks of one thread over Gloo, with the exchange overlapped and without.

Each rank has its own network namespace, and `tc` limits the link between them in both directions.
Two servers take the same prompts in turn, and must give the same logprobs.
"""

import collections
import itertools
import os
import random
import time
from statistics import median

import requests

from bench.serving import QUAROT, make_parser
from support.cluster import Cluster, Host, Hub, ip
from support.programs import run_program


def start_replica(cluster, number, model, overlap_tokens):
    """Only rank 0's host is given the setting, which holds for both. Returns the other host."""
    os.environ["QUAROT_OVERLAP_TOKENS"] = str(overlap_tokens)
    cluster.serve(model, "--tensor-parallel-size", 2, "--nnodes", 2, "--worker-host", Hub.ADDRESS)
    del os.environ["QUAROT_OVERLAP_TOKENS"]
    host = Host(cluster, number)
    ip(f"link set {host.link} mtu 9000")  # each packet that `tc` times costs processor time
    ip("link set eth0 mtu 9000", prefix=host.prefix)
    cluster.worker(address=host.address, prefix=host.prefix)
    cluster.await_replicas(1)
    return host


def limit(host, rate):
    bucket = ["tbf", "rate", rate, "burst", "32kb", "latency", "100ms"]
    for prefix, link in ((), host.link), (host.prefix, "eth0"):
        kind = ["pfifo"] if rate == "none" else bucket
        run_program(*prefix, "tc", "qdisc", "replace", "dev", link, "root", *kind)


def prefill(cluster, prompt):
    """The seconds that it took, and the first token's logprobs."""
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 5}
    start = time.perf_counter()
    response = requests.post(f"{cluster.url}/v1/completions", json=body, timeout=120)
    seconds = time.perf_counter() - start
    assert response.ok, response.text
    return seconds, response.json()["choices"][0]["logprobs"]


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--links", nargs="+", default=["none", "1gbit", "500mbit"])
    parser.add_argument("--tokens", type=int, nargs="+", default=[128, 256, 512])
    parser.add_argument("--seconds", type=float, default=90)
    flags = parser.parse_args()
    Hub.move_into_namespaces()
    choices = random.Random(0).choices
    rates = collections.defaultdict(list)  # pairs of tokens a second, without and with
    with Cluster(QUAROT) as plain, Cluster(QUAROT) as overlapped:
        Hub(plain).publish_name()
        clusters = plain, overlapped
        hosts = [
            start_replica(plain, 0, flags.model, overlap_tokens=0),
            start_replica(overlapped, 1, flags.model, overlap_tokens=1),
        ]
        end = time.monotonic() + flags.seconds
        for link, tokens in itertools.cycle(itertools.product(flags.links, flags.tokens)):
            if time.monotonic() > end:
                break
            for host in hosts:
                limit(host, link)
            prompt = choices(range(20, 200), k=tokens)
            (before, expected), (after, actual) = (prefill(each, prompt) for each in clusters)
            assert actual == expected
            rates[link, tokens].append((tokens / before, tokens / after))
    print("| Link | Tokens | Prompts | Best without, tokens/s | With | Gain | Median gain |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for (link, tokens), pairs in rates.items():
        before, after = map(max, zip(*pairs, strict=True))
        usual = median(b / a for a, b in pairs)
        figures = f"{before:.0f} | {after:.0f} | {after / before:.2f}x | {usual:.2f}x"
        print(f"| {link} | {tokens} | {len(pairs)} | {figures} |")


if __name__ == "__main__":
    main()
