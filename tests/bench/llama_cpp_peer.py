"""llama.cpp as a peer: makes its files, and times llama_decode as `quarot bench` does."""

import ctypes
import json
import random
import time
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from safetensors.torch import load_file

# By the width of their weights.
TYPES = {4: ["Q4_0", "Q4_K_M"], 5: ["Q5_0", "Q5_K_M"], 6: ["Q6_K"], 8: ["Q8_0"]}
STEP_TOKENS = 512


@llama_cpp.llama_log_callback
def quiet(level, text, data):
    pass


llama_cpp.llama_log_set(quiet, None)
llama_cpp.llama_backend_init()


def write_float_gguf(folder: Path, path: Path) -> None:
    """Enough of a Llama GGUF to time. It has no tokenizer, and Q and K are not permuted."""
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for shard in folder.glob("*.safetensors"):
        for name, tensor in load_file(shard).items():
            values = tensor.float().numpy().astype(np.float32 if tensor.dim() == 1 else np.float16)
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantized_files(folder: Path, out: Path, bits: int) -> dict[str, Path]:
    """One file in `out` for each type of that width, made if it is missing."""
    out.mkdir(parents=True, exist_ok=True)
    files = {name: out / f"{name}.gguf" for name in TYPES[bits]}
    if not all(path.exists() for path in files.values()):
        source, partial = out / "F16.gguf", out / "partial.gguf"
        write_float_gguf(folder, source)
        for name, path in files.items():
            params = llama_cpp.llama_model_quantize_default_params()
            params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{name}")
            if llama_cpp.llama_model_quantize(bytes(source), bytes(partial), ctypes.byref(params)):
                raise RuntimeError(f"llama.cpp could not make {path}")
            partial.rename(path)
        source.unlink()
    return files


class Peer:
    def __init__(self, path: Path, threads: int):
        self.threads = threads
        self.model = llama_cpp.llama_model_load_from_file(
            bytes(path), llama_cpp.llama_model_default_params()
        )
        self.vocab = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self.model))

    def rates(self, prompt: int, generate: int, batch: int) -> list[float]:
        """Prefill and decode tokens a second, summed over the batch, of those that there are."""
        phases = zip((prompt, generate), self.seconds(prompt, generate, batch), strict=True)
        return [batch * tokens / seconds for tokens, seconds in phases if tokens]

    def seconds(self, prompt: int, generate: int, batch: int) -> tuple[float, float]:
        """Of prefill and of decode. It samples nothing."""
        params = llama_cpp.llama_context_default_params()
        params.n_ctx = batch * -(-(prompt + generate) // 256) * 256
        params.n_seq_max = batch
        params.n_batch = params.n_ubatch = STEP_TOKENS
        params.n_threads = params.n_threads_batch = self.threads
        context = llama_cpp.llama_init_from_model(self.model, params)
        step = llama_cpp.llama_batch_init(STEP_TOKENS, 0, 1)

        def feed(start: int, end: int) -> float:
            """The seconds inside llama_decode to bring every sequence from `start` to `end`."""
            seconds = 0.0
            rows = [(slot, at) for slot in range(batch) for at in range(start, end)]
            for first in range(0, len(rows), STEP_TOKENS):
                chunk = rows[first : first + STEP_TOKENS]
                step.n_tokens = len(chunk)
                for i, (slot, position) in enumerate(chunk):
                    step.token[i], step.pos[i] = random.randrange(self.vocab), position
                    step.n_seq_id[i], step.seq_id[i][0] = 1, slot
                    step.logits[i] = position == end - 1
                began = time.perf_counter()
                if llama_cpp.llama_decode(context, step):
                    raise RuntimeError("llama_decode failed")
                llama_cpp.llama_synchronize(context)
                seconds += time.perf_counter() - began
            return seconds

        feed(0, 1)  # a warm-up
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), True)
        prefill = feed(0, prompt)
        decode = sum(feed(at, at + 1) for at in range(prompt, prompt + generate))
        llama_cpp.llama_batch_free(step)
        llama_cpp.llama_free(context)
        return prefill, decode
