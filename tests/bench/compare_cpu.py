"""Times quarot beside llama.cpp's fastest type of the same width, and prints Markdown tables.

`./run.sh compare` runs it. It needs a machine that is doing nothing else.
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from huggingface_hub import snapshot_download

from bench import speculation
from bench.compare_plot import plot
from bench.llama_cpp_peer import Peer, quantized_files
from bench.serving import QUAROT, quarot_json, stream_together
from support.paths import BUILD_DIR
from support.programs import run_program
from support.server import running_server

MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")]

# prompt, generate, batch
SHORT = {"Prefill 512": (512, 0, 1), "One stream": (0, 64, 1), "16 streams": (0, 32, 16)}
LONG = (4096, 32, 1)
SERVED = (256, 128, 16)


@dataclass
class Row:
    model: str
    work: str
    ours: float
    theirs: float
    kind: str


def tensor_bytes(folder):
    return sum(file.stat().st_size for file in folder.glob("*.safetensors"))


class Comparison:
    """One model on both sides. Rates come as lists: [prefill, decode], less any that is 0."""

    def __init__(self, model, flags):
        folder = Path(snapshot_download(model, allow_patterns=["*.json", "model*.safetensors"]))
        self.name, self.flags = model.split("/")[-1], flags
        files = flags.files / self.name
        bits = int(flags.scheme[1])
        types = quantized_files(folder, files, bits)
        self.peers = {kind: Peer(path, flags.threads) for kind, path in types.items()}
        self.checkpoint = files / flags.scheme
        if not self.checkpoint.exists():
            # Both run at one speed. But GPTQ is slow on a large model, and without it a small one
            # cannot quote.
            method = "gptq" if bits < 6 and tensor_bytes(folder) < 1e9 else "rtn"
            options = ["--scheme", flags.scheme, "--method", method, "-o", self.checkpoint]
            run_program(QUAROT, "quantize", folder, *options, timeout=None)

    def bench(self, work, *options):
        sizes = [f"--{k}={v}" for k, v in zip(("prompt", "generate", "batch"), work, strict=True)]
        options = ["--threads", self.flags.threads, "--repetitions", 1, *options]
        (result,) = quarot_json("bench", self.checkpoint, *sizes, *options)["results"]
        return [*filter(None, (result["prefill_tokens_per_s"], result["decode_tokens_per_s"]))]

    def server(self, guesses):
        options = ["--threads", self.flags.threads, "--speculation", guesses]
        return running_server(QUAROT, self.checkpoint, *options)

    def in_turns(self, names, rounds, ours, theirs):
        """Our runs come before, between and after the peer's, since the machine's speed drifts."""
        own, others = [ours()], {kind: [] for kind in self.peers}
        for _ in range(rounds):
            for kind, peer in self.peers.items():
                others[kind].append(theirs(peer))
                own.append(ours())
        for i, name in enumerate(names):
            rate, kind = max((median(run[i] for run in others[kind]), kind) for kind in others)
            yield Row(self.name, name, median(run[i] for run in own), rate, kind)

    def engines(self, names, rounds, work):
        return self.in_turns(
            names, rounds, lambda: self.bench(work), lambda peer: peer.rates(*work)
        )

    def rows(self):
        for name, work in SHORT.items():
            yield from self.engines([name], self.flags.rounds, work)
        with self.server("auto") as server:
            works = ["Quoting", "Editing"]
            yield from self.in_turns(
                [f"One stream, {work.lower()}" for work in works],
                1,
                lambda: [speculation.run(server, *speculation.WORK[w], 128)[1] for w in works],
                lambda peer: peer.rates(*SHORT["One stream"]) * len(works),
            )
        if self.flags.quick:
            return
        yield from self.engines(["Prefill 4,096", "One stream, 4,096 deep"], 1, LONG)
        prompt, tokens, clients = SERVED
        with self.server("off") as server:
            load = (server.url, clients, prompt, tokens, "--endpoint", "completions")
            yield from self.in_turns(
                ["Serving 16 clients"],
                1,
                lambda: [stream_together(*load)["output_tokens_per_s"]],
                lambda peer: [tokens * clients / sum(peer.seconds(*SERVED))],
            )

    def own_limits(self):
        """One stream's share of the memory's speed, and two ranks' speed over one's."""
        size = tensor_bytes(self.checkpoint)
        turns = []
        for _ in range(2 * self.flags.rounds + 1):
            limit = float(run_program(BUILD_DIR / "tests/memory_bench", self.flags.threads).stdout)
            rates = [self.bench(SHORT["One stream"])[0] * size / 1e9, limit / 1e9]
            split = [
                self.bench(work, "--tensor-parallel-size", 2)[0] / self.bench(work)[0]
                for work in SHORT.values()
            ]
            turns.append([*rates, rates[0] / rates[1], *split])
        read, limit, share, *split = map(median, zip(*turns, strict=True))
        return [self.name, f"{read:.1f}", f"{limit:.1f}", f"{share:.0%}"] + [
            f"{ratio:.2f}x" for ratio in split
        ]


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="org/repo", default=MODELS)
    parser.add_argument("--scheme", default="w4a8kv4", help="with 4, 5, 6 or 8-bit weights")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2, help="of the peer, for short work")
    parser.add_argument("--quick", action="store_true", help="skip long contexts and serving")
    parser.add_argument("--files", type=Path, default=BUILD_DIR / "peer", help="for both sides'")
    parser.add_argument("--plot", type=Path, default=BUILD_DIR / "speed.svg")
    flags = parser.parse_args()

    print("| Model | Work | quarot | llama.cpp | Its type | Ratio |\n|---|---|--:|--:|---|--:|")
    rows, limits = [], []
    for model in flags.models:
        comparison = Comparison(model, flags)
        for row in comparison.rows():
            rates = [f"{rate:,.1f}" for rate in (row.ours, row.theirs)]
            print_row(row.model, row.work, *rates, row.kind, f"{row.ours / row.theirs:.2f}x")
            rows.append(row)
        limits.append(comparison.own_limits())
    plot(rows, flags.plot)
    print()
    print_row("Model", "Read, GB/s", "Limit", "Share", *(f"2 ranks: {name}" for name in SHORT))
    print("|---" + "|--:" * (3 + len(SHORT)) + "|")
    for cells in limits:
        print_row(*cells)


if __name__ == "__main__":
    main()
