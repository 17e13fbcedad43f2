"""Perplexity as transformers computes it in fp32."""

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM


def load_reference(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def reference_perplexity(model, folder, text, protocol, chunks):
    """`model` is from load_reference, and `folder` has its tokenizer."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = tokenizer.encode(text).ids
    if protocol == "paper":
        config = model.config
        sliding_window = config.sliding_window if config.model_type == "mistral" else None
        size, first_scored = min(2048, config.max_position_embeddings, sliding_window or 2048), 1
    else:
        size, first_scored = 512, 257
    windows = torch.tensor(tokens[: chunks * size]).reshape(chunks, size)
    if protocol == "llama.cpp" and (bos := tokenizer.encode("").ids):
        windows[:, 0] = bos[0]
    with torch.no_grad():
        losses = [
            torch.nn.functional.cross_entropy(
                model(window[None]).logits[0, first_scored - 1 : -1], window[first_scored:]
            )
            for window in windows
        ]
    return torch.stack(losses).double().mean().exp().item()
