#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/model/config.h"

namespace quarot {

enum class Weight {
  kEmbedding,  // [vocab, hidden]
  kFinalNorm,  // [1, hidden]
  kHead,       // [vocab, hidden]; only if not tied
  // One of each per layer. Matrices are [out, in], and vectors have one row.
  kAttentionNorm,
  kQ,
  kK,
  kV,
  kO,
  kFfnNorm,
  kGate,
  kUp,
  kDown,
  // Only where the config has them.
  kQBias,
  kKBias,
  kVBias,
  kOBias,
  kGateBias,
  kUpBias,
  kDownBias,
};

// A float model as its makers publish it.
class SourceModel {
 public:
  // Opens a Hugging Face folder, and checks every file and every tensor's type and shape.
  static absl::StatusOr<std::unique_ptr<SourceModel>> Open(const Path& folder);
  virtual ~SourceModel() = default;

  virtual const Path& folder() const = 0;
  virtual const ModelConfig& config() const = 0;

  // A short string that changes when the weights, config, tokenizer or template do. Cheap: it
  // does not read the weights.
  virtual std::string fingerprint() const = 0;

  // Converts `count` rows from `first` to fp32, packed, into `out`. Safe from several threads.
  // What it has read does not stay resident. A NaN or infinity is an InvalidArgument error that
  // names the tensor.
  virtual absl::Status ReadRows(Weight weight, int layer, int64_t first, int64_t count,
                                float* out) const = 0;
};

// The files beside the weights that describe a model and its text. A checkpoint carries those that
// its source has.
inline constexpr const char* kDescriptionFiles[] = {
    "config.json",       "generation_config.json", "tokenizer.json",
    "tokenizer.model",   "tokenizer_config.json",  "special_tokens_map.json",
    "added_tokens.json", "chat_template.jinja",    "chat_template.json",
};

}  // namespace quarot
