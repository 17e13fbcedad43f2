"""config.json, against what transformers makes of the same file."""

import json

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from support.tiny_models import LLAMA3_ROPE, SMALL, read_json, write_json

LLAMA = SMALL | {"model_type": "llama"}
UNGROUPED = {"num_attention_heads": 32, "num_key_value_heads": ...}
QWEN_WINDOW = {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 100}


@pytest.fixture
def read(driver, tmp_path):
    """Reads LLAMA with some changes; `...` removes a key."""

    def run(changes, fails=False):
        config = {key: value for key, value in (LLAMA | changes).items() if value is not ...}
        write_json(tmp_path / "config.json", config)
        process = driver("config", tmp_path, status=int(fails))
        return process.stderr if fails else json.loads(process.stdout)

    return run


def assert_like_transformers(ours, folder):
    config = AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    layer = model.model.layers[-1]
    attention = layer.self_attn
    window = config.sliding_window if config.model_type == "mistral" else None
    window = getattr(attention, "sliding_window", window)
    frequencies = type(model.model.rotary_emb)(config).inv_freq.tolist()
    del ours["end_tokens"]
    assert ours == {
        "layers": len(model.model.layers),
        "hidden": layer.mlp.up_proj.in_features,
        "ffn": layer.mlp.up_proj.out_features,
        "heads": attention.q_proj.out_features // attention.head_dim,
        "kv_heads": attention.k_proj.out_features // attention.head_dim,
        "head_dim": attention.head_dim,
        "vocab": model.lm_head.out_features,
        "context": min(config.max_position_embeddings, window or 2**31),
        "norm_epsilon": pytest.approx(model.model.norm.variance_epsilon),
        "tied": config.tie_word_embeddings,
        "biases": [
            linear.bias is not None
            for linear in (attention.q_proj, attention.o_proj, layer.mlp.up_proj)
        ],
        "rope_frequencies": pytest.approx(frequencies, rel=2e-6, abs=0),
    }


def test_real_configs(read, data_dir, tmp_path):
    paths = sorted(data_dir.glob("models/*/config.json"))
    assert paths
    for path in paths:
        assert_like_transformers(read(read_json(path)), tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"head_dim": None, "num_key_value_heads": None, "rope_scaling": None},
        {"head_dim": 40, "attention_bias": True},
        {"mlp_bias": True, "tie_word_embeddings": True, "hidden_act": "swish"},
        {"rope_theta": 500000, "rope_scaling": LLAMA3_ROPE},
        {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 500000.0}},
        {"rope_theta": 7e4, "rope_parameters": {"rope_type": "default"}},
        {"rope_theta": 7e4, "rope_parameters": {"rope_type": "default", "rope_theta": 3e4}},
        {"rope_scaling": {"type": "linear", "factor": 2.0}},
        {"rope_scaling": LLAMA3_ROPE, "rope_parameters": {"rope_theta": 3e4}},
        {"sliding_window": 100},
        UNGROUPED,
        UNGROUPED | {"model_type": "mistral", "attention_bias": True},
        UNGROUPED | {"model_type": "qwen2"},
        {"model_type": "mistral", "sliding_window": None},
        QWEN_WINDOW,
        QWEN_WINDOW | {"max_window_layers": 1},
        QWEN_WINDOW | {"max_window_layers": 1, "use_sliding_window": False},
        QWEN_WINDOW | {"layer_types": ["full_attention", "sliding_attention"]},
    ],
    ids=str,
)
def test_layouts_and_defaults(read, tmp_path, changes):
    assert_like_transformers(read(changes), tmp_path)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"model_type": "gemma2", "architectures": ["Gemma2ForCausalLM"]}, "Gemma2ForCausalLM"),
        ({"model_type": ...}, "model_type is missing"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "SequenceClassification"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, 'rope_scaling.type is "yarn"'),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "dynamic"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "full_attention"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling.factor is missing"),
        ({"rope_scaling": "linear"}, "rope_scaling"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"layer_types": ["linear_attention"]}, "linear_attention"),
        ({"is_causal": False}, "is_causal"),
        ({"hidden_size": ...}, "hidden_size is missing"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"hidden_size": 64.5}, "hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"head_dim": 15}, "head_dim"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"vocab_size": 2**64 + 512}, "vocab_size"),
        ({"intermediate_size": -1}, "intermediate_size"),
        ({"rope_theta": 0}, "rope_theta"),
        ({"tie_word_embeddings": "false"}, "tie_word_embeddings"),
        ({"eos_token_id": "</s>"}, "eos_token_id"),
    ],
    ids=str,
)
def test_refusals_name_the_field(read, changes, named):
    [line] = read(changes, fails=True).splitlines()
    assert "config.json" in line and named in line


def test_end_tokens_come_from_both_files(read, tmp_path):
    write_json(tmp_path / "generation_config.json", {"eos_token_id": [9, 3, 512, 2**32 + 1]})
    assert read({"eos_token_id": 3})["end_tokens"] == [3, 9]
    assert read({"eos_token_id": [4]})["end_tokens"] == [3, 4, 9]


def test_a_file_saved_on_windows_reads_the_same(read, driver, tmp_path):
    expected = read({})
    path = tmp_path / "config.json"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert json.loads(driver("config", tmp_path).stdout) == expected
