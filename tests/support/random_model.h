#pragma once

#include <gtest/gtest.h>

#include "engine/model/synthetic.h"
#include "engine/quantize/quantize.h"
#include "tests/support/scratch_folder.h"

namespace quarot {

// A small synthetic model with awkward sizes, biases and 5 slices, in a folder of its own.
class RandomModel {
 public:
  static constexpr int kVocab = 300;

  RandomModel() {
    folder_.Write("config.json", R"({
        "model_type": "llama", "num_hidden_layers": 3, "hidden_size": 100, "intermediate_size": 290,
        "num_attention_heads": 15, "num_key_value_heads": 5, "head_dim": 52, "vocab_size": 300,
        "max_position_embeddings": 128, "attention_bias": true, "mlp_bias": true})");
    source_ = OpenSyntheticModel(folder_.path()).value();
  }

  const SourceModel& source() const { return *source_; }
  const Path& folder() const { return folder_.path(); }

  // Rounds to nearest.
  Path Checkpoint(const std::string& scheme) const {
    Path out = folder() / scheme;
    EXPECT_EQ(Quantize(*source_, {Scheme::Parse(scheme).value(), Method::kRtn}, out),
              absl::OkStatus());
    return out;
  }

 private:
  ScratchFolder folder_;
  std::unique_ptr<SourceModel> source_;
};

}  // namespace quarot
