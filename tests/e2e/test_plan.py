"""`quarot plan`, against published sizes, arithmetic done by hand, and real starts."""

import functools
import json
import random
import re
import shlex
import shutil

import pytest

from support import memory
from support.mock_hub import REPO, MockHub
from support.paths import ROOT

GIB = 2**30
# Of Llama-2-70B, in GiB, as llama.cpp published them.
GGML_SIZES = {
    **{"Q3_K_S": 27.86, "Q3_K_M": 30.83, "Q3_K_L": 33.67, "Q4_0": 36.20, "Q4_K_S": 36.39},
    **{"Q4_K_M": 38.54, "Q4_1": 40.20, "Q5_0": 44.20, "Q5_K_S": 44.20, "Q5_K_M": 45.41},
    "Q6_K": 52.70,
}
LINEAR_WEIGHTS = 80 * 8192 * (2 * 8192 + 2 * 1024 + 3 * 28672)
TABLE_WEIGHTS = 2 * 32000 * 8192


@pytest.fixture
def plan(quarot_binary):
    return functools.partial(memory.plan, quarot_binary)


@pytest.fixture
def llama(tmp_path):
    """A folder with nothing but Llama-2-70B's sizes."""
    config = {
        "model_type": "llama",
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "num_hidden_layers": 80,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "vocab_size": 32000,
        "max_position_embeddings": 4096,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def options(result):
    return {option["scheme"]: option for option in result["options"]}


def test_the_sizes_of_llama_2_70b(plan, llama):
    found = options(plan(llama, "--vram", "80GiB", "--concurrency", 3, "--bandwidth", "3TB"))
    for name, size in GGML_SIZES.items():
        assert found[name]["weight_bytes"] == pytest.approx(size * GIB, rel=0.02), name
    tokens = 3 * 4096
    assert found["Q4_0"]["kv_bytes"] == tokens * 80 * 2 * 1024 * 2
    ours = found["w4a8kv4"]
    assert ours["weight_bytes"] == pytest.approx(LINEAR_WEIGHTS / 2 + TABLE_WEIGHTS, rel=0.002)
    assert ours["kv_bytes"] == tokens * 80 * 2 * 8 * (128 // 2 + 4)
    read = LINEAR_WEIGHTS / 2 + TABLE_WEIGHTS / 2
    assert ours["ceiling_tokens_per_s"] == pytest.approx(3e12 / read, rel=0.002)
    assert 450_000 < ours["kv_tokens"] < 550_000


@pytest.mark.parametrize(
    ("vram", "recommended", "ranks", "largest_ggml"),
    [
        ("24GiB", "w2a8kv8", 1, None),
        ("24GiB,24GiB", "w4a8kv8", 2, "Q4_1"),
        ("48GiB", "w5a8kv8", 1, "Q5_0"),
        ("80GiB", "w8a8kv8", 1, "Q8_0"),
    ],
)
def test_what_llama_2_70b_fits(plan, llama, vram, recommended, ranks, largest_ggml):
    result = plan(llama, "--vram", vram)
    found = options(result)
    assert (result["recommended"], found[recommended]["ranks"]) == (recommended, ranks)
    assert ("--tensor-parallel-size 2" in result["command"]) == (ranks == 2)
    assert found["w4a4kv4"]["fits"] is found["Q4_K_M"]["fits"] is (vram != "24GiB")
    assert ("SmolLM2-135M" in result["expected_quality"]) == (vram != "24GiB")
    assert ("warning" in result) == (vram == "24GiB")
    fitting = [
        found[name]["weight_bytes"] for name in found if name[0] == "Q" and found[name]["fits"]
    ]
    assert max(fitting, default=None) == (largest_ggml and found[largest_ggml]["weight_bytes"])
    if recommended == "w8a8kv8":
        assert "fit_command" not in result
    else:
        weights = found[recommended]["weight_bytes"]
        assert weights < result["fit_bytes"] < weights + LINEAR_WEIGHTS / 8


def test_one_of_ggmls_schemes_alone(plan, llama):
    result = plan(llama, "--scheme", "q4_k_m", "--vram", "48GiB")
    assert list(options(result)) == [result["recommended"]] == ["Q4_K_M"]
    assert "--format gguf --scheme Q4_K_M" in result["command"]
    assert plan(f"{llama}:Q8_0", "--vram", "48GiB")["recommended"] is None


def test_nothing_fits(plan, llama):
    result = plan(llama, "--vram", "16GiB")
    assert result["recommended"] is None and "command" not in result
    assert not any(option["fits"] for option in result["options"])


def test_uneven_gpus_are_taken_largest_first_and_up_to_the_slices(plan, llama):
    result = plan(f"{llama}:W4A8KV4", "--vram", "8GiB,24GiB,48GiB")
    assert [option["fits_on"] for option in result["options"]] == ["1,2"]
    assert result["command"].startswith("CUDA_VISIBLE_DEVICES=2 quarot serve")
    assert "CUDA_VISIBLE_DEVICES=2 " in result["fit_command"]
    assert plan(f"{llama}:w4a8kv4", "--vram", "16x16GiB")["options"][0]["fits_on"] == "4,5,6,7,8"


def test_more_memory_never_gives_a_worse_answer(plan, llama):
    draw = random.Random(1)
    for _ in range(3):
        count, load = draw.randint(1, 5), ["--concurrency", draw.choice([1, 16, 64])]
        places = []
        for size in sorted(draw.sample(range(8, 100), 4)):
            result = plan(llama, "--vram", f"{count}x{size}GiB", *load)
            ours = [option for option in result["options"] if "ranks" in option]
            names = [option["scheme"] for option in ours] + [None]
            places.append(names.index(result["recommended"]))
            for option in ours:
                assert option["fits"] == (option["kv_tokens"] >= 4096 * load[1])
                assert option["fits"] == (option["memory_bytes"] <= 0.97 * size * GIB)
        assert places == sorted(places, reverse=True)


def test_four_bit_keys_are_not_recommended_with_biases(plan, llama):
    sizes = ["--vram", "80GiB", "--concurrency", 110]
    assert plan(llama, *sizes)["recommended"] == "w4a8kv4"
    config = llama / "config.json"
    config.write_text(config.read_text().replace('"llama"', '"qwen2"'))
    result = plan(llama, *sizes)
    assert options(result)["w4a8kv4"]["fits"] and result["recommended"] is None


def test_measured_figures_are_those_of_the_docs(plan, llama):
    page = (ROOT / "docs/schemes.md").read_text()
    result = plan(llama, "--vram", "80GiB")
    measured = {o["scheme"]: o["measured_kl"] for o in result["options"] if o.get("measured_kl")}
    assert measured and "SmolLM2-135M" in result["measured_kl_source"]
    for scheme, kl in measured.items():
        assert re.search(rf"^\| `{scheme}` .*\| {kl}0* ", page, re.MULTILINE), scheme
    for option in result["options"]:
        assert (option["published_perplexity"] is None) == (option["published_by"] == "")


def test_only_the_config_is_downloaded(plan, run_quarot, tiny_model, tmp_path):
    hub = MockHub()
    hub.publish({path.name: path.read_bytes() for path in tiny_model.iterdir()})
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": "", "no_proxy": "*"}
    env |= {"HF_TOKEN": "", "HF_HOME": tmp_path}
    try:
        first = plan(REPO, "--ram", "1GB", env=env)
        assert [path.name for path in tmp_path.glob("*/snapshots/*/*")] == ["config.json"]
        assert plan(REPO, "--ram", "1GB", env=env | {"HF_HUB_OFFLINE": 1}) == first
        run_quarot("inspect", REPO, env=env)  # the rest comes when it is needed
    finally:
        hub.close()


def test_a_checkpoint_is_planned_as_it_was_made(plan, run_quarot, tiny_model, tmp_path):
    made = tmp_path / "it's made; here"
    run_quarot("quantize", f"{tiny_model}:w6a8kv8", "--slices", 2, "--threads", 1, "-o", made)
    result = plan(made, "--vram", "4x24GiB")
    assert [(o["scheme"], o["fits_on"]) for o in result["options"]] == [("w6a8kv8", "1,2")]
    assert shlex.split(result["command"])[2] == str(made) and "fit_command" not in result
    assert "is a w6a8kv8 checkpoint" in run_quarot("plan", f"{made}:w4a8kv4", status=1).stderr


def test_the_fit_command_makes_a_checkpoint_that_fits(plan, run_quarot, tiny_model, tmp_path):
    shutil.copytree(tiny_model, source := tmp_path / "source")
    sizes = options(plan(source, "--ram", "1GB", "--context", 64))
    memory = (sizes["w6a8kv8"]["memory_bytes"] + sizes["w8a8k8v4"]["memory_bytes"]) // 2
    machine = ["--ram", memory, "--context", 64]
    result = plan(source, *machine)
    quantize = shlex.split(result["fit_command"].split(" && ")[0])
    run_quarot(*quantize[1:], "--calibration-tokens", 512, "--threads", 1, cwd=tmp_path)
    (fitted,) = plan(tmp_path / "fitted", *machine)["options"]
    assert fitted["fits"] and fitted["weight_bytes"] > sizes["w4a8kv8"]["weight_bytes"]


def test_the_memory_is_that_of_a_real_start(quarot_binary, smollm2):
    planned, real = memory.planned_and_real(quarot_binary, f"{smollm2}:w8a8kv8", 544, 2)
    assert planned == pytest.approx(real, rel=0.05)


@pytest.mark.parametrize(
    ("flags", "status", "named"),
    [
        (["--vram", "24"], 2, "give a unit"),
        (["--vram", "24GiB,"], 2, "not a size"),
        (["--vram", "0x24GiB"], 2, "1 to 1024 GPUs"),
        (["--vram", "99999999999x24GiB"], 2, "1 to 1024 GPUs"),
        (["--vram", "24GiB", "--ram", "8GiB"], 2, "excludes"),
        (["--context", 4097], 1, "context of 4096"),
    ],
)
def test_bad_flags_are_named(run_quarot, llama, flags, status, named):
    assert named in run_quarot("plan", llama, *flags, status=status).stderr
