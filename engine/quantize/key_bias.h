#pragma once

#include "engine/checkpoint/scheme.h"
#include "engine/model/source_model.h"

namespace quarot {

// Whether a large key bias would ruin the model in this scheme. That is all that a config can tell.
inline bool RisksKeyBias(const ModelConfig& config, const Scheme& scheme) {
  return config.qkv_bias && scheme.key_bits <= 4;
}

// Whether some KV head's bias dwarfs the part of its keys that depends on the token, as in Qwen2.
// Such keys spend 4 bits on the bias, and RoPE turns it, so that no mean can take it out.
absl::StatusOr<bool> HasLargeKeyBias(const SourceModel& source);

}  // namespace quarot
