"""Tests the CUDA device on a GPU, from a bundle. Runs every check, and fails if any did."""

import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from unittest import mock

from programs import HERE, report, run, start_server, use_bundled_libraries


def check_ptx():
    expected = (HERE / "emulated_probe.txt").read_text().splitlines()
    actual = run(HERE / "ptx_probe").splitlines()
    differing = [line.split(":")[0] for line in actual if line not in expected]
    assert actual and not differing, f"these instructions differ from the emulator's: {differing}"


def measure_kl(quarot, checkpoint, model, text, *flags):
    arguments = ["--reference", model, "--dataset", text, *flags]
    return report(quarot, "eval", checkpoint, *arguments)["models"][0]["kl_mean"]


def check_model(quarot, model, text, scheme, ranks, chunks=8):
    """A checkpoint made on the GPU loses as much there as on the CPU, and decodes."""
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "checkpoint"
        run(
            quarot,
            "quantize",
            f"{model}:{scheme}",
            "-o",
            checkpoint,
            "--device=cuda",
            "--calibration-tokens=4096",
        )
        split = [f"--tensor-parallel-size={ranks}", "--share-gpus"]
        cpu, gpu = (
            measure_kl(
                quarot, checkpoint, model, text, *split, f"--device={device}", f"--chunks={chunks}"
            )
            for device in ("cpu", "cuda")
        )
        print(f"{scheme} on {ranks}: KL {cpu:.5f} on the CPU, {gpu:.5f} on the GPU")
        assert 0.9 < gpu / cpu < 1.1, "they are more than 10% apart"
        sizes = ["--prompt=8", "--generate=5", "--batch=2", "--repetitions=1"]
        run(quarot, "bench", checkpoint, "--device=cuda", *split, *sizes)


def check_overlap(quarot, model, text, chunks=1):
    """Two ranks give the very same figure whether or not the exchange overlaps with compute."""
    flags = ["--tensor-parallel-size=2", "--share-gpus", "--device=cuda", f"--chunks={chunks}"]
    figures = []
    for tokens in "0", "1":
        with mock.patch.dict(os.environ, QUAROT_OVERLAP_TOKENS=tokens):
            figures.append(measure_kl(quarot, f"{model}:w8a8kv8", model, text, *flags))
    assert figures[0] == figures[1], f"KL without and with overlap: {figures}"


def check_serving(quarot, model, max_tokens=24):
    """A stream from `serve` has all its tokens, and a second one has the same text. Returns it."""
    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    body = {"messages": messages, "max_tokens": max_tokens, "ignore_eos": True, "temperature": 0}
    body |= {"model": "model", "stream": True, "stream_options": {"include_usage": True}}
    texts = []
    with start_server(quarot, model, "--device=cuda", "--served-model-name=model") as url:
        request = urllib.request.Request(
            f"{url}/v1/chat/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        for _ in range(2):
            with urllib.request.urlopen(request, timeout=300) as response:
                events = [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]
            assert events[-1]["usage"]["completion_tokens"] == max_tokens
            deltas = [choice["delta"] for event in events for choice in event["choices"]]
            texts.append("".join(delta.get("content") or "" for delta in deltas))
    assert texts[0] and texts[0] == texts[1], texts
    print(f"served: {texts[0]!r}")
    return texts[0]


def check_sanitizer(tool):
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", HERE / "gpu_test"]
    subprocess.run(
        [*command, "--gtest_filter=DeviceTest.*", "--gtest_brief=1"], check=True, timeout=150
    )


def main():
    use_bundled_libraries()
    model = (
        HERE / "quarot",
        os.environ.get("QUAROT_TEST_MODEL", HERE / "small-model"),
        HERE / "text.txt",
    )
    checks = {
        "PTX against the emulator": check_ptx,
        "operations": lambda: subprocess.run(
            [HERE / "gpu_test", "--gtest_brief=1"], check=True, timeout=120
        ),
        "w8a8kv8": lambda: check_model(*model, "w8a8kv8", 1),
        "w4a8kv4 with GPTQ": lambda: check_model(*model, "w4a8kv4", 1),
        "w4a4kv4 on 2 ranks over NCCL": lambda: check_model(*model, "w4a4kv4", 2),
        "overlap over NCCL": lambda: check_overlap(*model),
        "serving": lambda: check_serving(*model[:2]),
        "memcheck": lambda: check_sanitizer("memcheck"),
        "synccheck": lambda: check_sanitizer("synccheck"),
        "racecheck": lambda: check_sanitizer("racecheck"),
    }
    chosen = [name for name in checks if any(word in name for word in sys.argv[1:] or [""])]
    failed = 0
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        for name in chosen:
            try:
                checks[name]()
                print(f"ok: {name}", flush=True)
            except (AssertionError, OSError, subprocess.SubprocessError) as error:
                print(f"FAILED: {name}: {error}", flush=True)
                failed += 1
    print(f"{len(chosen) - failed} passed, {failed} failed")
    return 1 if failed or not chosen else 0


if __name__ == "__main__":
    sys.exit(main())
