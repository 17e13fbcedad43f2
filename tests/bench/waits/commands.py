"""The rows that are commands."""

import json
import shutil
from functools import partial

from bench.waits.cost import Row, command_cost, start_cost
from bench.waits.inputs import SMOLLM

SYNTHETIC = "--synthetic-weights"
TEXT_BYTES = 100_000  # enough for any row's windows


def quantize(inputs, model, *flags):
    out = inputs.fresh()
    out.mkdir()
    cost = command_cost("quantize", model, "-o", out / "model", *flags)
    shutil.rmtree(out)
    return cost


def rtn(inputs, size):
    return quantize(inputs, inputs.smollm(size), "--scheme", "w8a8kv8")


def gptq(inputs, layers, *flags):
    dataset = inputs.file(".txt", inputs.text[:TEXT_BYTES])
    calibration = ["--dataset", dataset, "--calibration-tokens", 2048]
    return quantize(inputs, inputs.first_layers(layers), *calibration, *flags)


def gptq_on_own_text(inputs, tokens):
    return quantize(inputs, inputs.first_layers(2), "--calibration-tokens", tokens)


def fit(inputs, layers):
    return gptq(inputs, layers, "--fit", f"{20 + 2 * layers}MB")  # about 5 bits a weight


def gguf(inputs, layers):
    return quantize(inputs, inputs.shape(layers), SYNTHETIC, "--scheme", "Q4_K_M")


def evaluate(inputs, *flags):
    model = inputs.first_layers(6)
    return command_cost("eval", inputs.checkpoint(model), "--reference", model, *flags)


def perplexity(inputs, windows, cached=False):
    dataset = inputs.file(".txt", inputs.text[:TEXT_BYTES])
    flags = ["--dataset", dataset, "--protocol", "llama.cpp", "--chunks", windows]
    inputs.forget()
    first = evaluate(inputs, *flags)
    return evaluate(inputs, *flags) if cached else first


def tasks(inputs, questions):
    words = iter(inputs.text.split())

    def phrase(length):
        return " ".join(next(words) for _ in range(length))

    lines = (
        json.dumps({"query": phrase(12), "choices": [phrase(3) for _ in "ABCD"], "gold": 0})
        for _ in range(questions)
    )
    inputs.forget()
    return evaluate(inputs, "--tasks", inputs.file(".jsonl", "\n".join(lines)))


def plan(inputs, layers):
    return command_cost("plan", inputs.shape(layers, 8192, 32000), "--vram", "8x80GiB")


def inspect_model(inputs, layers):
    return command_cost("inspect", inputs.shape(layers), SYNTHETIC)


def inspect_checkpoint(inputs, layers):
    return command_cost("inspect", inputs.checkpoint(inputs.shape(layers), SYNTHETIC))


def bench(inputs, tokens):
    sizes = ["--prompt", tokens, "--generate", tokens // 10, "--batch", 1, "--repetitions", 1]
    return command_cost("bench", inputs.checkpoint(inputs.smollm()), *sizes)


def first_start(inputs, size):
    return start_cost(inputs.smollm(size))


def later_start(inputs, size):
    start_cost(inputs.smollm(size))
    return start_cost(inputs.smollm(size))


def loadtest(inputs, requests):
    sizes = ["--num-prompts", requests, "--input-len", 16, "--output-len", 8, "--ignore-eos"]
    return command_cost("loadtest", "--base-url", inputs.large_vocabulary_server().url, *sizes)


def chat(inputs, turns):
    flags = ["--base-url", inputs.large_vocabulary_server().url, "--max-tokens", 8]
    return command_cost("chat", *flags, typed="Go on.\n" * turns)


WEIGHTS = (*SMOLLM, "million weights")
ROWS = [
    Row("`serve`, first start", *WEIGHTS, first_start),
    Row("`serve`, later start", *WEIGHTS, later_start),
    Row("`quantize`, RTN", *WEIGHTS, rtn),
    Row("`quantize`, GPTQ", 2, 20, "layers", gptq),
    Row("`quantize`, GPTQ on its own text", 1024, 10240, "tokens", gptq_on_own_text),
    Row("`quantize --fit`", 2, 20, "layers", fit),
    Row("`quantize`, GGUF (synthetic)", 2, 20, "layers", gguf),
    Row("`eval --dataset`", 1, 10, "windows", perplexity),
    Row("`eval --dataset`, reference cached", 1, 10, "windows", partial(perplexity, cached=True)),
    Row("`eval --tasks`", 10, 100, "questions", tasks),
    Row("`plan`", 8, 80, "layers", plan),
    Row("`inspect`, a model (synthetic)", 2, 20, "layers", inspect_model),
    Row("`inspect`, a checkpoint (synthetic)", 2, 20, "layers", inspect_checkpoint),
    Row("`bench`", 100, 1000, "tokens", bench),
    Row("`loadtest` (synthetic)", 20, 200, "requests", loadtest),
    Row("`chat` (synthetic)", 10, 100, "turns", chat),
]
