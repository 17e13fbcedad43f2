"""Tokens per CPU-second of the coordinator and the HTTP layer, over a fake replica."""

import subprocess

from huggingface_hub import snapshot_download

from bench.serving import make_parser, stream_together
from support.paths import BUILD_DIR


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--streams", type=int, default=2000)
    parser.add_argument("--tokens", type=int, default=1000)
    parser.add_argument("--step-ms", type=int, default=40)
    flags = parser.parse_args()
    folder = snapshot_download(flags.model, allow_patterns=["tokenizer*.json"])
    command = [BUILD_DIR / "tests/front_bench", folder, str(flags.streams), str(flags.step_ms)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"
        # Prompts of one word, so that every stream has begun within a few steps.
        result = stream_together(url, flags.streams, 1, flags.tokens)
        cpu, widest = map(float, server.communicate()[0].split())
    print(
        f"{widest:.0f} streams at once: {result['output_tokens_per_s']:.0f} tokens/s over the run, "
        f"median gap {result['itl_ms']['p50']:.1f} ms, {cpu / result['duration_s']:.0%} of a core, "
        f"{result['output_tokens'] / cpu:.0f} tokens per CPU-second"
    )


if __name__ == "__main__":
    main()
