"""Fixtures for every Python test. Models are shared by the session: copy one before changing it."""

import functools
import os
from pathlib import Path

import pytest

from support import paths
from support.programs import run_program
from support.sample_text import sample_text
from support.tiny_models import build_tiny_model


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """An empty XDG_CACHE_HOME. The Hugging Face cache, which is normally inside it, stays put."""
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    private = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME") or str(shared / "huggingface"))
        patch.setenv("XDG_CACHE_HOME", str(private))
        patch.setenv("TOKENIZERS_PARALLELISM", "false")
        yield private


@pytest.fixture(scope="session")
def build_dir():
    return paths.BUILD_DIR


@pytest.fixture(scope="session")
def quarot_binary(build_dir):
    binary = build_dir / "quarot"
    assert binary.exists(), f"{binary} is missing: run ./run.sh test, or set QUAROT_BUILD_DIR"
    return binary


@pytest.fixture(scope="session")
def run_quarot(quarot_binary):
    """run_quarot(*arguments, status=0, env={}) checks the exit status and returns the process."""
    return functools.partial(run_program, quarot_binary)


@pytest.fixture(scope="session")
def data_dir():
    return paths.data_dir()


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    """Made-up text, over 10,000 tokens long for any tokenizer."""
    path = tmp_path_factory.mktemp("text") / "sample.txt"
    path.write_text(sample_text(), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """tiny_models(name) is the folder of a model in support.tiny_models.RECIPES."""
    return functools.cache(lambda name: build_tiny_model(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def tiny_model(tiny_models):
    """A random Llama with a ChatML template, 512 tokens, 2,048 positions and 6 KV heads."""
    return tiny_models("plain")


@pytest.fixture(scope="session")
def smollm2():
    """The folder of SmolLM2-135M-Instruct, downloaded if need be."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        return Path(
            snapshot_download(
                "HuggingFaceTB/SmolLM2-135M-Instruct",
                allow_patterns=["*config.json", "tokenizer.json", "special_*", "model.safetensors"],
            )
        )
    except LocalEntryNotFoundError:
        pytest.skip("SmolLM2-135M-Instruct is not cached, and the hub cannot be reached")
