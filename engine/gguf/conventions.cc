#include "engine/gguf/conventions.h"

#include <algorithm>
#include <cmath>

#include "engine/base/json.h"

namespace quarot {
namespace {

struct SizeKey {
  const char* gguf;  // after the architecture's name
  const char* json;
  int ModelConfig::* member;
  bool required = true;
};
constexpr SizeKey kSizeKeys[] = {
    {"block_count", "num_hidden_layers", &ModelConfig::layers},
    {"context_length", "max_position_embeddings", &ModelConfig::context},
    {"embedding_length", "hidden_size", &ModelConfig::hidden},
    {"feed_forward_length", "intermediate_size", &ModelConfig::ffn},
    {"attention.head_count", "num_attention_heads", &ModelConfig::heads},
    {"attention.head_count_kv", "num_key_value_heads", &ModelConfig::kv_heads, false},
    {"attention.key_length", "head_dim", &ModelConfig::head_dim, false},
};
constexpr const char* kEpsilonKey = "attention.layer_norm_rms_epsilon";

// llama.cpp also stops at tokens with these spellings, so files do not always list them.
constexpr std::string_view kEndSpellings[] = {"<|eot_id|>", "<|eom_id|>",    "<|end_of_text|>",
                                              "<|im_end|>", "<|endoftext|>", "<|end|>"};

Json EndTokensOf(const GgufMetadata& metadata) {
  Json ids = Json::array();
  for (const char* kind : {"eos", "eot", "eom"}) {
    const double id =
        metadata.Number(absl::StrFormat("tokenizer.ggml.%s_token_id", kind)).value_or(-1);
    if (id >= 0 && id <= INT32_MAX) ids.push_back(static_cast<int>(id));
  }
  const std::vector<std::string_view> tokens = metadata.Texts("tokenizer.ggml.tokens");
  for (const std::string_view spelling : kEndSpellings) {
    const auto found = std::ranges::find(tokens, spelling);
    if (found != tokens.end()) ids.push_back(found - tokens.begin());
  }
  return ids;
}

// Linear scaling and the tensor of divisors, as one entry of a config.
absl::StatusOr<Json> RopeScalingOf(const GgufFile& file, const std::string& prefix) {
  const GgufMetadata& metadata = file.metadata;
  const std::string_view type = metadata.Text(prefix + "rope.scaling.type");
  if (!type.empty() && type != "none" && type != "linear") {
    return Invalid("%srope.scaling.type is %s; only none and linear are supported", prefix,
                   ShownGgufText(type));
  }
  double factor = metadata.Number(prefix + "rope.scaling.factor")
                      .value_or(metadata.Number(prefix + "rope.scale_linear").value_or(1));
  if (type == "none" || factor == 0) factor = 1;
  const auto found = file.tensors.find(kRopeDivisorsName);
  if (found == file.tensors.end()) return Json{{"rope_type", "linear"}, {"factor", factor}};
  const GgufTensor& tensor = found->second;
  if (tensor.shape.size() != 1 || tensor.shape[0] > 1024) {
    return Invalid("tensor %s must have one value for each RoPE frequency", kRopeDivisorsName);
  }
  std::vector<float> stored(tensor.shape[0]);
  RETURN_IF_ERROR(tensor.Read(0, tensor.shape[0], stored.data()));
  Json divisors = Json::array();
  for (const float divisor : stored) divisors.push_back(divisor * factor);
  return Json{{"rope_type", "divisors"}, {"divisors", divisors}};
}

}  // namespace

std::string GgufNameOf(Weight weight, int layer) {
  // In the order of Weight.
  static constexpr const char* kNames[] = {
      "token_embd.weight", "output_norm.weight", "output.weight", "attn_norm.weight",
      "attn_q.weight",     "attn_k.weight",      "attn_v.weight", "attn_output.weight",
      "ffn_norm.weight",   "ffn_gate.weight",    "ffn_up.weight", "ffn_down.weight",
      "attn_q.bias",       "attn_k.bias",        "attn_v.bias",   "attn_output.bias",
      "ffn_gate.bias",     "ffn_up.bias",        "ffn_down.bias"};
  static_assert(std::size(kNames) == static_cast<size_t>(Weight::kDownBias) + 1);
  const char* name = kNames[static_cast<int>(weight)];
  return weight < Weight::kAttentionNorm ? name : absl::StrFormat("blk.%d.%s", layer, name);
}

HeadOrder::HeadOrder(const ModelConfig& config, const ModelWeight& weight)
    : head_dim_(config.head_dim) {
  if (config.family == "qwen2") return;
  if (weight.weight == Weight::kQ || weight.weight == Weight::kK) row_ = weight.layout.columns;
  if (weight.weight == Weight::kQBias || weight.weight == Weight::kKBias) row_ = 1;
}

void HeadOrder::Reorder(std::span<float> values, bool to_gguf) const {
  if (row_ == 0) return;
  std::vector<float> before(head_values());
  for (size_t head = 0; head < values.size(); head += before.size()) {
    std::copy_n(&values[head], before.size(), before.begin());
    for (int64_t theirs = 0; theirs < head_dim_; ++theirs) {
      const int64_t ours = theirs % 2 * (head_dim_ / 2) + theirs / 2;
      std::copy_n(&before[(to_gguf ? ours : theirs) * row_], row_,
                  &values[head + (to_gguf ? theirs : ours) * row_]);
    }
  }
}

absl::StatusOr<std::string> ConfigJsonOf(const GgufFile& file) {
  const GgufMetadata& metadata = file.metadata;
  const std::string family(metadata.Text("general.architecture"));
  if (family != "llama" && family != "qwen2") {
    return Invalid("general.architecture is '%s'; only llama and qwen2 are supported",
                   ShownGgufText(family));
  }
  const std::string prefix = family + ".";
  Json config{{"model_type", family}};
  const auto copy = [&](const char* from, const char* to, bool required) {
    const std::optional<double> value = metadata.Number(prefix + from);
    if (value ? !std::isfinite(*value) : required) {
      return Invalid("%s%s is missing, or is not one number", prefix, from);
    }
    config[to] = value ? Json(*value) : Json();
    return absl::OkStatus();
  };
  for (const SizeKey& key : kSizeKeys) RETURN_IF_ERROR(copy(key.gguf, key.json, key.required));
  RETURN_IF_ERROR(copy(kEpsilonKey, "rms_norm_eps", true));
  RETURN_IF_ERROR(copy("rope.freq_base", "rope_theta", false));
  ASSIGN_OR_RETURN(config["rope_scaling"], RopeScalingOf(file, prefix));
  for (const char* key : {"attention.causal", "rope.scaling.attn_factor"}) {
    if (metadata.Number(prefix + key).value_or(1) != 1) {
      return Invalid("%s%s is not 1, which is all that is supported", prefix, key);
    }
  }
  const auto table = file.tensors.find(GgufNameOf(Weight::kEmbedding, 0));
  if (table == file.tensors.end()) {
    return Invalid("tensor %s is missing", GgufNameOf(Weight::kEmbedding, 0));
  }
  const auto has_any = [&](std::initializer_list<Weight> weights) {
    return std::ranges::any_of(
        weights, [&](Weight weight) { return file.tensors.contains(GgufNameOf(weight, 0)); });
  };
  config["vocab_size"] = table->second.shape[0];
  config["tie_word_embeddings"] = !has_any({Weight::kHead});
  config["attention_bias"] =
      has_any({Weight::kQBias, Weight::kKBias, Weight::kVBias, Weight::kOBias});
  config["mlp_bias"] = has_any({Weight::kGateBias, Weight::kUpBias, Weight::kDownBias});
  config["eos_token_id"] = EndTokensOf(metadata);
  return config.dump(2);
}

absl::StatusOr<std::vector<float>> AddConfigKeys(const ModelConfig& config,
                                                 GgufMetadata& metadata) {
  const std::string family = config.family == "qwen2" ? "qwen2" : "llama";
  const std::string prefix = family + ".";
  metadata.SetText("general.architecture", family);
  for (const SizeKey& key : kSizeKeys) metadata.SetInteger(prefix + key.gguf, config.*key.member);
  metadata.SetInteger(prefix + "attention.value_length", config.head_dim);
  metadata.SetInteger(prefix + "rope.dimension_count", config.head_dim);
  metadata.SetInteger(prefix + "vocab_size", config.vocab);
  metadata.SetFloat(prefix + kEpsilonKey, config.norm_epsilon);
  metadata.SetFloat(prefix + "rope.freq_base", config.rope_theta);

  std::vector<float> divisors;
  for (int i = 0; i < config.head_dim / 2; ++i) {
    const auto plain = static_cast<float>(std::pow(config.rope_theta, -2.0 * i / config.head_dim));
    divisors.push_back(plain / config.rope_frequencies[i]);
  }
  const auto [least, most] = std::ranges::minmax(divisors);
  if (most > least * 1.00001F) {
    if (family == "llama") return divisors;
    return Invalid("GGUF has no way to store llama3 RoPE scaling in a qwen2 model");
  }
  if (divisors[0] != 1) {
    metadata.SetText(prefix + "rope.scaling.type", "linear");
    metadata.SetFloat(prefix + "rope.scaling.factor", divisors[0]);
  }
  return std::vector<float>();
}

}  // namespace quarot
