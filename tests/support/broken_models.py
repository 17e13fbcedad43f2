"""The ways in which a model's folder reaches people broken."""

import os

import torch
from safetensors.torch import load_file, save_file

from support.tiny_models import read_json, write_json

INDEX = "model.safetensors.index.json"
LAST_DOWN = "model.layers.1.mlp.down_proj.weight"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def edit_config(folder, **changes):
    write_json(folder / "config.json", read_json(folder / "config.json") | changes)


def edit_tensors(folder, changes, file="model.safetensors"):
    """None removes a tensor."""
    tensors = load_file(folder / file) | changes
    kept = {name: tensor.clone() for name, tensor in tensors.items() if tensor is not None}
    save_file(kept, folder / file, metadata={"format": "pt"})


def shard(folder):
    return folder / read_json(folder / INDEX)["weight_map"][LAST_DOWN]


def replace_tensor(folder, change):
    file = shard(folder)
    edit_tensors(folder, {LAST_DOWN: change(load_file(file)[LAST_DOWN].clone())}, file.name)


def poison(value, dtype):
    return lambda tensor: tensor.to(dtype).index_fill(1, torch.tensor([5]), value)


def move_shard_outside(folder):
    index = read_json(folder / INDEX)
    moved = shard(folder).rename(folder.parent / "elsewhere.safetensors")
    index["weight_map"][LAST_DOWN] = f"../{moved.name}"
    write_json(folder / INDEX, index)


def keep_only_bin(folder):
    torch.save(load_file(shard(folder)), folder / "pytorch_model.bin")
    for path in folder.glob("*.safetensors*"):
        path.unlink()


# For a sharded model: what is done to its folder, and a pattern that the error must match.
DAMAGE = {
    "missing shard": (lambda f: shard(f).unlink(), r"-of-\d+\.safetensors is missing"),
    "cut shard": (
        lambda f: os.truncate(shard(f), shard(f).stat().st_size - 1),
        r"-of-\d+\.safetensors is cut short",
    ),
    "cut header": (lambda f: os.truncate(shard(f), 20), "safetensors is cut short"),
    "empty shard": (lambda f: os.truncate(shard(f), 0), "safetensors is cut short"),
    "LFS shard": (lambda f: shard(f).write_text(LFS_POINTER), "safetensors is a Git LFS pointer"),
    "web page": (lambda f: shard(f).write_text("<!DOCTYPE html>"), "not a safetensors file"),
    "only .bin": (keep_only_bin, r"\.bin"),
    "shard outside": (move_shard_outside, "elsewhere.safetensors.*outside"),
    "empty index": (lambda f: (f / INDEX).write_text("{}"), "weight_map"),
    "missing tensor": (lambda f: replace_tensor(f, lambda _: None), f"{LAST_DOWN} is missing"),
    "wrong shape": (lambda f: replace_tensor(f, lambda t: t[1:]), f"{LAST_DOWN} has shape"),
    "integers": (lambda f: replace_tensor(f, torch.Tensor.char), f"{LAST_DOWN} has type I8"),
    "NaN": (lambda f: replace_tensor(f, poison(torch.nan, torch.float16)), f"{LAST_DOWN}.*NaN"),
    "infinity": (lambda f: replace_tensor(f, poison(-torch.inf, torch.bfloat16)), "infinity"),
    "missing config": (lambda f: (f / "config.json").unlink(), "config.json"),
    "cut config": (lambda f: os.truncate(f / "config.json", 50), "config.json.*line 4"),
    "LFS config": (lambda f: (f / "config.json").write_text(LFS_POINTER), "json is a Git LFS"),
    "too many layers": (lambda f: edit_config(f, num_hidden_layers=3), "layers.2.*missing"),
    "absurd size": (lambda f: edit_config(f, hidden_size=10**12), "hidden_size"),
    "quantized": (lambda f: edit_config(f, quantization_config={"bits": 4}), "quantization_config"),
    "LFS tokenizer": (
        lambda f: (f / "tokenizer.json").write_text(LFS_POINTER),
        "tokenizer.json is a Git LFS pointer",
    ),
}
