#pragma once

#include <array>
#include <functional>
#include <vector>

#include "engine/quantize/packed_matrix.h"
#include "engine/quantize/rescale.h"
#include "engine/quantize/transform.h"

namespace quarot {

// A layer that owns its memory.
struct PackedLayer {
  using Round = std::function<absl::StatusOr<PackedMatrix>(Linear, const FloatMatrix&)>;

  // Holds one linear at a time in fp32: in `floats`, whose memory then serves the next layer too.
  // Each pointer may be null.
  static absl::StatusOr<PackedLayer> Read(const Transform& transform, int layer, Rescaler* rescaler,
                                          const Round& round, FloatMatrix* floats = nullptr,
                                          LayerIncoherence* incoherence = nullptr);

  static Round ToNearest(Grid grid, MatrixOps& ops) {
    return [grid, &ops](Linear, const FloatMatrix& w) { return RoundToNearest(w, grid, ops); };
  }

  LayerWeights view() const;

  std::array<PackedMatrix, 4> linears;
  std::vector<float> attention_gain, ffn_gain, key_mean;
};

// What is not in a layer, with its memory. The rotations are the Transform's.
struct PackedOuter {
  using Round = std::function<absl::StatusOr<PackedMatrix>(Weight table, const FloatMatrix&)>;

  // A tied table is rounded once, as kHead.
  static absl::StatusOr<PackedOuter> Read(const Transform& transform, const Round& round);

  static Round ToNearest(int bits, MatrixOps& ops) {
    return [bits, &ops](Weight, const FloatMatrix& w) { return RoundToNearest(w, {bits}, ops); };
  }

  OuterWeights view() const;

  std::optional<PackedMatrix> embedding;
  PackedMatrix head;
  std::vector<float> final_gain;
  Rotations rotations;
};

}  // namespace quarot
