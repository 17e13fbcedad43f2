"""Each family from its files to its perplexity, and the errors that broken files give."""

import re
import shutil

import pytest

from support.broken_models import DAMAGE
from support.reference import load_reference, reference_perplexity
from support.tiny_models import RECIPES, read_json

TOLERANCE = 1e-3
CHUNKS = {"paper": 1, "llama.cpp": 2}


@pytest.mark.parametrize("protocol", CHUNKS)
@pytest.mark.parametrize("name", RECIPES)
def test_perplexity_agrees_with_transformers(
    run_quarot, tiny_models, text_file, tmp_path, name, protocol
):
    folder, chunks, out = tiny_models(name), CHUNKS[protocol], tmp_path / "out.json"
    models = [f"{folder}:float", f"{folder}:w16a16kv16"]
    flags = ["--dataset", text_file, "--protocol", protocol, "--chunks", chunks, "-o", out]
    run_quarot("eval", *models, *flags)
    text = text_file.read_text(encoding="utf-8")
    expected = reference_perplexity(load_reference(folder), folder, text, protocol, chunks)
    found = [model["perplexity"] for model in read_json(out)["models"]]
    assert found == pytest.approx([expected, expected], rel=TOLERANCE)


def forget_rope_scaling(model):
    model.config.rope_parameters["rope_type"] = "default"
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("llama3", forget_rope_scaling),
        ("awkward", forget_rope_scaling),
        ("qwen2", lambda model: model.model.layers[0].self_attn.k_proj.bias.data.zero_()),
        ("awkward", lambda model: model.model.layers[1].mlp.down_proj.bias.data.zero_()),
        ("plain", lambda model: model.model.layers[1].input_layernorm.weight.data.fill_(1)),
    ],
)
def test_the_tiny_models_would_show_a_fault(tiny_models, text_file, name, fault):
    folder, text = tiny_models(name), text_file.read_text(encoding="utf-8")
    right, wrong = load_reference(folder), load_reference(folder)
    fault(wrong)
    errors = [
        reference_perplexity(wrong, folder, text, protocol, chunks)
        / reference_perplexity(right, folder, text, protocol, chunks)
        - 1
        for protocol, chunks in CHUNKS.items()
    ]
    assert max(map(abs, errors)) > 10 * TOLERANCE


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_broken_model_gives_one_line_and_no_output(run_quarot, tiny_models, tmp_path, damage):
    folder = shutil.copytree(tiny_models("awkward"), tmp_path / "model")
    apply, cause = DAMAGE[damage]
    apply(folder)
    outputs = tmp_path / "outputs"
    outputs.mkdir()
    process = run_quarot("quantize", folder, "-o", outputs / "out", "--method", "rtn", status=1)
    *earlier, error = (line for line in process.stderr.splitlines() if " Device: " not in line)
    assert re.search(cause, error)
    # A bad value is met only once the work, and its log, have begun.
    assert not earlier or damage in ("NaN", "infinity")
    assert list(outputs.iterdir()) == []
