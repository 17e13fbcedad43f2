"""Weights, against what transformers loads from the same folder."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from support.broken_models import edit_config, edit_tensors
from support.tiny_models import RECIPES

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.fixture
def assert_like_transformers(driver, tmp_path):
    def check(folder):
        driver("copy", folder, tmp_path / "copy")
        ours = load_file(tmp_path / "copy")
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        torch.testing.assert_close(ours, dict(model.named_parameters()), rtol=0, atol=0)

    return check


@pytest.mark.parametrize("name", RECIPES)
def test_each_family(assert_like_transformers, tiny_models, name):
    assert_like_transformers(tiny_models(name))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_finite_16_bit_value(assert_like_transformers, folder, dtype):
    values = torch.arange(512 * 192).to(torch.int16).view(dtype).nan_to_num(0, 0, 0)
    edit_tensors(folder, {HEAD: values.reshape(512, 192)})
    assert_like_transformers(folder)


@pytest.mark.parametrize("stored", ["embedding", "head", "both, equal", "both, different"])
def test_a_tied_model(assert_like_transformers, folder, stored):
    edit_config(folder, tie_word_embeddings=True)
    table = load_file(folder / "model.safetensors")[EMBEDDING].clone()
    table[-1, -1] += stored == "both, different"
    changes = {"embedding": {HEAD: None}, "head": {EMBEDDING: None}}
    edit_tensors(folder, changes.get(stored, {HEAD: table}))
    assert_like_transformers(folder)


def test_stray_buffers_are_ignored(assert_like_transformers, folder):
    edit_tensors(folder, {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.arange(8)})
    assert_like_transformers(folder)


def test_only_the_index_is_followed(driver, tiny_models, tmp_path):
    folder = shutil.copytree(tiny_models("awkward"), tmp_path / "model")
    driver("copy", folder, tmp_path / "before")
    save_file({HEAD: torch.zeros(517, 100)}, folder / "model.safetensors")
    (folder / "consolidated.safetensors").write_text("not even a model")
    driver("copy", folder, tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_the_fingerprint_follows_weights_config_and_template(driver, folder, tmp_path):
    def fingerprint():
        return driver("copy", folder, tmp_path / "copy").stdout

    seen = {fingerprint(), fingerprint()}
    assert len(seen) == 1
    edit_tensors(folder, {HEAD: torch.ones(512, 192)})
    seen.add(fingerprint())
    edit_config(folder, rms_norm_eps=1e-3)
    seen.add(fingerprint())
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    seen.add(fingerprint())
    assert len(seen) == 4
