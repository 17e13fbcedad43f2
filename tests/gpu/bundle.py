"""Packs all that check.py and bench.py need on a GPU host, apart from CUDA, NCCL and PyTorch."""

import argparse
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
LAYERS, TOKENS = 2, 8192
# glibc must be the host's own. libstdc++ is bundled, because the host's may be too old.
SYSTEM = re.compile(r"lib(c|m|dl|rt|pthread|resolv)\.so")


def edit_json(source, target, edit):
    value = json.loads(source.read_text(encoding="utf-8"))
    edit(value)
    target.write_text(json.dumps(value), encoding="utf-8")


def cut_vocabulary(tokenizer, token_count):
    bpe = tokenizer["model"]
    bpe["vocab"] = {piece: id for piece, id in bpe["vocab"].items() if id < token_count}
    pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in bpe["merges"]]
    bpe["merges"] = [pair for pair in pairs if {*pair, "".join(pair)} <= bpe["vocab"].keys()]


def write_small_model(source, out, token_count=TOKENS):
    """SmolLM2-135M, cut to its first layers and tokens."""
    out.mkdir()
    tensors = {
        name: tensor[:token_count].clone()
        for name, tensor in load_file(source / "model.safetensors").items()
        if ".layers." not in name or int(name.split(".")[2]) < LAYERS
    }
    save_file(tensors, out / "model.safetensors")
    sizes = {"num_hidden_layers": LAYERS, "vocab_size": token_count}
    edit_json(source / "config.json", out / "config.json", lambda config: config.update(sizes))
    edit_json(
        source / "tokenizer.json",
        out / "tokenizer.json",
        lambda tokenizer: cut_vocabulary(tokenizer, token_count),
    )
    shutil.copyfile(source / "tokenizer_config.json", out / "tokenizer_config.json")


def copy_program(program, out):
    subprocess.run(["strip", "-o", out / program.name, program], check=True)
    for name, path in re.findall(
        r"(\S+) => (/\S+)", subprocess.check_output(["ldd", program], text=True)
    ):
        if not SYSTEM.match(name) and not (out / "lib" / name).exists():
            subprocess.run(["strip", "-o", out / "lib" / name, path], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="gets gpu-bundle/ and gpu-bundle.tar.gz")
    data = os.environ.get("QUAROT_TEST_DATA")
    parser.add_argument(
        "--llama2",
        type=Path,
        default=data and Path(data) / "models/llama-2-70b-chat",
        help="for bench.py: a folder with Llama-2-70B-chat's config and tokenizer",
    )
    args = parser.parse_args()
    out, programs = args.build / "gpu-bundle", args.build / "tests/gpu"
    shutil.rmtree(out, ignore_errors=True)
    (out / "lib").mkdir(parents=True)
    copy_program(args.build / "quarot", out)
    for name in ("gpu_test", "ptx_probe"):
        copy_program(programs / name, out)
    for name in ("programs.py", "check.py", "bench.py", "peers.py"):
        shutil.copy(ROOT / "tests/gpu" / name, out)
    (out / "emulated_probe.txt").write_bytes(
        subprocess.check_output([programs / "emulated_ptx_probe"])
    )
    (out / "text.txt").write_bytes(
        b"".join(page.read_bytes() for page in sorted(ROOT.glob("docs/*.md")))
    )
    source = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    write_small_model(Path(source), out / "small-model")
    if args.llama2:
        (out / "llama-2-70b").mkdir()
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(args.llama2 / name, out / "llama-2-70b" / name)
    archive = Path(shutil.make_archive(str(out), "gztar", args.build, out.name))
    print(f"{archive}: {archive.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
