"""Times Llama-2-70B on a GPU, from a bundle, and prints Markdown. Weights are synthetic.

Arguments choose among `engine`, `ranks`, `serving`, `quantizing` and `kernels`; the default is all.
"""

import json
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from programs import HERE, report, run, start_server, use_bundled_libraries

QUAROT, MODEL = HERE / "quarot", HERE / "llama-2-70b"
SYNTHETIC = ["--scheme=w4a8kv4", "--synthetic-weights", "--device=cuda"]

# prompt tokens, output tokens, sequences, tokens cached beforehand
WORKLOADS = {
    "One stream": (0, 64, 1, 128),
    "Decode, batch 184, context 1,280": (0, 32, 184, 1264),
    "Prefill 2,048": (2048, 0, 1, 0),
}


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_headings(*headings):
    print()
    print_row(*headings)
    print_row(*["---"] * len(headings))


@contextmanager
def edit_model(**changes):
    """A copy of the model's files with other values in config.json."""
    with tempfile.TemporaryDirectory() as directory:
        model = shutil.copytree(MODEL, Path(directory) / "model")
        config = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps(config | changes))
        yield model


def measure_engine(quarot, model, workload):
    names = ("prompt", "generate", "batch", "depth")
    sizes = [f"--{name}={value}" for name, value in zip(names, workload, strict=True)]
    result = report(quarot, "bench", model, *SYNTHETIC, *sizes)["results"][0]
    return result["prefill_tokens_per_s"] or result["decode_tokens_per_s"]


def measure_serving(quarot, model, loads):
    """Output tokens a second for each of `loads`: (requests, at once, tokens in, tokens out)."""
    with start_server(quarot, model, *SYNTHETIC, "--speculation=off") as url:
        for load in loads:
            names = ("num-prompts", "max-concurrency", "input-len", "output-len")
            sizes = [f"--{name}={value}" for name, value in zip(names, load, strict=True)]
            result = report(quarot, "loadtest", f"--base-url={url}", "--ignore-eos", *sizes)
            assert result["failed"] == 0, result["errors"]
            yield result["output_tokens_per_s"]


def time_engine():
    print_headings("Engine", "Tokens/s")
    for title, workload in WORKLOADS.items():
        print_row(title, f"{measure_engine(QUAROT, MODEL, workload):.1f}")


def time_ranks():
    """A model with one rank's heads, channels and logits. 20 layers are timed, and scaled to 80."""
    print_headings("Ranks", *(f"{title}: ms a step" for title in WORKLOADS))
    for rank_count in 2, 4, 8:
        sizes = {
            "num_attention_heads": 64,
            "num_key_value_heads": 8,
            "intermediate_size": 28672,
            "vocab_size": 8000,
        }
        share = {key: size // rank_count for key, size in sizes.items()}
        with edit_model(**share, head_dim=128, num_hidden_layers=20) as model:
            seconds = [
                4 * max(workload[0], workload[2]) / measure_engine(QUAROT, model, workload)
                for workload in WORKLOADS.values()
            ]
        print_row(str(rank_count), *(f"{1000 * value:.2f}" for value in seconds))


def time_serving():
    print_headings("Serving over HTTP", "Output tokens/s")
    loads = [(1, 1, 32, 256), (512, 256, 220, 290), (256, 256, 1000, 1000), (256, 256, 128, 2048)]
    for load, rate in zip(loads, measure_serving(QUAROT, MODEL, loads), strict=True):
        print_row("{} requests, {} at once, {} in, {} out".format(*load), f"{rate:.1f}")


def time_quantizing():
    """The log has each layer's seconds by stage."""
    with edit_model(num_hidden_layers=2) as model:
        start = time.monotonic()
        run(
            QUAROT,
            "quantize",
            model,
            *SYNTHETIC,
            "--method=gptq",
            "--max-kl=1000",
            "-o",
            model.parent / "out",
        )
        print(f"\nGPTQ of 2 layers, with its calibration text: {time.monotonic() - start:.0f} s")


def time_kernels():
    from peers import time_peers

    doctor = report(QUAROT, "doctor")
    print(f"\n{doctor['gpus'][0]['name']}: copies {doctor['copy_tb_per_s']:.2f} TB/s")
    print(f"cuBLAS int8: {doctor['cublas_int8_top_per_s']} TOP/s")
    peers = {"int4pack": "int4pack", "int8": "cuBLASLt int8", "fp8": "FP8", "sdpa": "bf16 SDPA"}
    headings = ["Tokens", "Operation", "Kernel", "µs", "TB/s", "TOP/s"]
    print_headings(*headings, *(f"{name} µs" for name in peers.values()))
    for row in doctor["speeds"]:
        times = time_peers(row["operation"], row["tokens"])
        print_row(
            *(str(row[key]) for key in ("tokens", "operation", "kernel")),
            f"{row['microseconds']:.1f}",
            f"{row['tb_per_s']:.2f}",
            f"{row['top_per_s']:.0f}",
            *(f"{times[peer]:.1f}" if times.get(peer) else "" for peer in peers),
        )


if __name__ == "__main__":
    use_bundled_libraries()
    # PyTorch keeps the memory that it has used, so it goes last.
    for part in (time_engine, time_ranks, time_serving, time_quantizing, time_kernels):
        if part.__name__.removeprefix("time_") in sys.argv[1:] or not sys.argv[1:]:
            part()
