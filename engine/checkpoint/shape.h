#pragma once

#include <cstdint>

#include "engine/checkpoint/scheme.h"
#include "engine/model/config.h"
#include "kernels/operands.h"

namespace quarot {

struct SliceRange {
  int first = 0;
  int count = 0;
};

// A model's sizes once it is cut into slices, and padded with zeros to suit the kernels.
struct Shape {
  // `slices` must divide the KV heads. 0 picks their largest divisor up to 8.
  static absl::StatusOr<Shape> Of(const ModelConfig& config, int slices);

  int slices = 0;
  int layers = 0;
  int hidden = 0;
  int vocab = 0;
  int head_dim = 0;
  int group = 0;           // query heads for each KV head
  int slice_kv_heads = 0;  // these two are for one slice
  int slice_ffn = 0;

  // The sizes of a linear over `count` slices, with no width or memory.
  Matrix Dimensions(Linear linear, int count) const;

  // For Device::RepackWeight.
  int GetGateRows(Linear linear) const { return linear == kGateUp ? slice_ffn : 0; }

  Matrix Table() const { return {.rows = vocab, .depth = hidden}; }

  int KeyWidth(int count) const { return count * slice_kv_heads * head_dim; }

  // The cache of `count` slices, with no memory.
  KvCache Cache(const Scheme& scheme, int count) const;

  // Earlier ranks take the slices left over.
  SliceRange SlicesOf(int rank, int ranks) const;

  // The weights that the first of `ranks` holds, scales included. No other rank holds more. For
  // a fit it is an estimate.
  int64_t WeightBytes(const Scheme& scheme, bool tied, int ranks = 1) const;
};

// `model` is its name, for the message.
absl::Status CheckRanks(const std::string& model, int slices, int ranks);

// In the model's matrices, without padding.
int64_t CountWeights(const ModelConfig& config);

}  // namespace quarot
