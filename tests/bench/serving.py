"""What the serving benchmarks share. Run them from tests/, as `python -m bench.NAME`."""

import argparse
import json
import tempfile
from pathlib import Path

from support.paths import BUILD_DIR
from support.programs import run_program

QUAROT = BUILD_DIR / "quarot"


def make_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    return parser


def quarot_json(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "result.json")
        run_program(QUAROT, *arguments, "-o", file, timeout=None)
        return json.loads(file.read_text())


def stream_together(url, streams, prompt, tokens, *flags):
    """The load tester's results for that many streams at once, each of exactly `tokens`."""
    sizes = ["--num-prompts", streams, "--input-len", prompt, "--output-len", tokens]
    result = quarot_json("loadtest", "--base-url", url, "--ignore-eos", *sizes, *flags)
    assert (result["failed"], result["output_tokens"]) == (0, streams * tokens), result
    return result
