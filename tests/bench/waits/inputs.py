"""The models, files and servers that the rows work on, each made when it is first wanted."""

import itertools
import os
import string
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from bench.serving import QUAROT
from support.programs import run_program
from support.sample_text import sample_text
from support.server import running_server
from support.tiny_models import CHATML, read_json, write_json

SMOLLM = {135: "135M", 1711: "1.7B"}  # by millions of weights
LARGE_VOCABULARY = 128256  # Llama 3's


def write_large_tokenizer(folder):
    """The bytes, and then the shortest strings of letters, with a merge for each."""
    tokens = [CHATML["eos_token"], *sorted(pre_tokenizers.ByteLevel.alphabet())]
    spellings = (itertools.product(string.ascii_lowercase, repeat=size) for size in (2, 3, 4))
    words = map("".join, itertools.chain.from_iterable(spellings))
    words = list(itertools.islice(words, LARGE_VOCABULARY - len(tokens)))
    ids = {token: i for i, token in enumerate(tokens + words)}
    tokenizer = Tokenizer(models.BPE(ids, [(word[:-1], word[-1]) for word in words]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(tokens[:1])
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", CHATML)


class Inputs:
    """Everything lies in one temporary folder, quarot's cache too, and goes when `stack` closes."""

    def __init__(self, stack):
        self.stack = stack
        self.root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.numbers = itertools.count()
        self.servers = {}
        self.text = sample_text(100_000)
        self.forget()

    def fresh(self, suffix=""):
        return self.root / f"{next(self.numbers)}{suffix}"

    def forget(self):
        """Gives the commands that follow an empty cache."""
        os.environ["XDG_CACHE_HOME"] = str(self.fresh())

    def file(self, suffix, text):
        path = self.fresh(suffix)
        path.write_text(text)
        return path

    def smollm(self, size=135):
        files = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
        name = f"HuggingFaceTB/SmolLM2-{SMOLLM[size]}-Instruct"
        return Path(snapshot_download(name, allow_patterns=files))

    def first_layers(self, layers):
        """SmolLM2-135M without its later layers."""
        folder, whole = self.root / f"first-{layers}", self.smollm()
        if not folder.exists():
            folder.mkdir()
            config = read_json(whole / "config.json") | {"num_hidden_layers": layers}
            write_json(folder / "config.json", config)
            for file in whole.iterdir():
                if file.name != "config.json":
                    (folder / file.name).symlink_to(file)
        return folder

    def shape(self, layers, hidden=1024, vocabulary=1024):
        """A folder with only a config.json, for --synthetic-weights."""
        folder = self.fresh()
        folder.mkdir()
        config = {"model_type": "llama", "num_hidden_layers": layers, "vocab_size": vocabulary}
        config |= {"hidden_size": hidden, "intermediate_size": 4 * hidden, "eos_token_id": 0}
        config |= {"num_attention_heads": hidden // 64, "max_position_embeddings": 8192}
        write_json(folder / "config.json", config | {"tie_word_embeddings": True})
        return folder

    def checkpoint(self, model, *flags):
        """As w8a8kv8."""
        folder = self.root / f"{model.name}-w8a8kv8"
        if not folder.exists():
            run_program(QUAROT, "quantize", f"{model}:w8a8kv8", "-o", folder, *flags)
        return folder

    def server(self, ranks=1):
        """SmolLM2-135M as w8a8kv8."""
        flags = ["--grpc-port", 0, "--tensor-parallel-size", ranks]
        return self._serving(ranks, lambda: [self.checkpoint(self.smollm()), *flags])

    def large_vocabulary_server(self):
        """One narrow synthetic layer, so that sampling is most of its work."""

        def arguments():
            folder = self.shape(1, hidden=64, vocabulary=LARGE_VOCABULARY)
            write_large_tokenizer(folder)
            return [folder, "--synthetic-weights"]

        return self._serving("large vocabulary", arguments)

    def _serving(self, key, arguments):
        if key not in self.servers:
            running = running_server(QUAROT, *arguments(), "--speculation", "off")
            self.servers[key] = self.stack.enter_context(running)
            self.servers[key].ask("/v1/completions", prompt="Warm", max_tokens=4)
        return self.servers[key]
