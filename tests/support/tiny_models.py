"""Tiny random models, built with transformers around each family's real configuration.

Their weights are large enough that a wrong RoPE, bias or norm gain shows in the perplexity.
"""

import json
import shutil
from dataclasses import dataclass

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from support.paths import data_dir
from support.sample_text import sample_text

TOKENIZER_SIZE = 512
CHATML = {
    "eos_token": "<|im_end|>",
    "additional_special_tokens": ["<|im_start|>"],
    "chat_template": (
        "{% for message in messages %}"
        "<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
        "{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    ),
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
SMALL = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": TOKENIZER_SIZE,
}


@dataclass(frozen=True)
class Recipe:
    config: dict  # laid over SMALL, which is laid over the real config.json
    real: str | None = None  # a folder in the test data's models/; None needs no data
    dtype: str = "float32"
    shard_size: str = "1GB"
    gain: float = 1.6  # how much a linear enlarges its input
    special_tokens: tuple = ()  # those that the real template spells out


RECIPES = {
    # Six KV heads, so that it splits over 1 to 6 ranks. RoPE settings in the new layout.
    "plain": Recipe(
        {"hidden_size": 192, "intermediate_size": 384, "num_attention_heads": 12}
        | {"num_key_value_heads": 6, "max_position_embeddings": 2048}
        | {"rope_parameters": {"rope_type": "default", "rope_theta": 50000.0}},
        gain=1.3,
    ),
    "llama2": Recipe({"vocab_size": 32000}, "llama-2-70b-chat", "float16", shard_size="100KB"),
    # With the real original context of 8,192, the scaling would barely show in a test's window.
    "llama3": Recipe(
        {"head_dim": 32, "rope_scaling": LLAMA3_ROPE},
        "llama-3.2-1b-instruct",
        "bfloat16",
        special_tokens=("<|start_header_id|>", "<|end_header_id|>", "<|eom_id|>"),
    ),
    "mistral": Recipe(
        {"head_dim": 32, "sliding_window": 600},
        "mistral-7b-instruct-v0.3",
        "bfloat16",
        special_tokens=("[INST]", "[/INST]", "[TOOL_CALLS]"),
    ),
    # Its embedding has more rows than its tokenizer has tokens, like the real one.
    "qwen2": Recipe(
        {"hidden_size": 112, "num_attention_heads": 14, "vocab_size": 576},
        "qwen2.5-7b-instruct",
        "bfloat16",
    ),
    # No size is a power of two, and every linear has a bias.
    "awkward": Recipe(
        {"hidden_size": 100, "num_attention_heads": 5, "num_key_value_heads": 5}
        | {"intermediate_size": 173, "vocab_size": 517, "max_position_embeddings": 700}
        | {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 1e-3}
        | {"rope_scaling": {"type": "linear", "factor": 4.0}},
        dtype="float16",
        shard_size="100KB",
    ),
    # No Hadamard matrix has the order of its width or of its heads.
    "no_hadamard": Recipe(
        {"hidden_size": 90, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 18}
        | {"intermediate_size": 67, "tie_word_embeddings": True, "max_position_embeddings": 512}
    ),
}


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def write_json(path, value):
    path.write_text(json.dumps(value, indent=2), encoding="utf-8")


def write_tokenizer(folder, settings, special_tokens):
    """Trains a byte-level BPE for `settings`, a tokenizer_config.json. Returns its BOS and EOS."""
    bos, eos = settings.get("bos_token"), settings["eos_token"]
    special = [eos, *filter(None, [bos]), *settings.get("additional_special_tokens", [])]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENIZER_SIZE,
        special_tokens=special + list(special_tokens),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([sample_text()], trainer)
    bos_id = tokenizer.token_to_id(bos) if bos else None
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[bos, "$A"], special_tokens=[(bos, bos_id)]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    kept = {"bos_token", "eos_token", "chat_template"}
    write_json(
        folder / "tokenizer_config.json",
        {"tokenizer_class": "PreTrainedTokenizerFast"}
        | {key: value for key, value in settings.items() if key in kept},
    )
    return {"bos_token_id": bos_id, "eos_token_id": tokenizer.token_to_id(eos)}


def write_weights(folder, config, recipe):
    # These take seconds to import, which tests that build no model need not wait for.
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    write_json(folder / "config.json", config)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).float()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.uniform_(0.5, 1.5)
            elif "bias" in name:
                weight.normal_(std=0.5)
            else:
                gain = 2.5 if "embed" in name or "lm_head" in name else recipe.gain
                weight.normal_(std=gain / weight.shape[1] ** 0.5)
    model.to(getattr(torch, recipe.dtype)).save_pretrained(folder, max_shard_size=recipe.shard_size)
    # save_pretrained rewrites the config in its own layout; the one that people have is the test.
    write_json(folder / "config.json", config)


def build_tiny_model(name, folder):
    """Writes the model of RECIPES[name] into `folder`, and returns the folder."""
    recipe = RECIPES[name]
    real = data_dir() / "models" / recipe.real if recipe.real else None
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
    config |= (read_json(real / "config.json") if real else {}) | SMALL | recipe.config
    config["torch_dtype"] = recipe.dtype
    if real and (real / "tokenizer.json").exists():
        for file in real.glob("tokenizer*"):
            shutil.copyfile(file, folder / file.name)
    else:
        settings = read_json(real / "tokenizer_config.json") if real else CHATML
        config |= write_tokenizer(folder, settings, recipe.special_tokens)
    write_weights(folder, config, recipe)
    return folder
