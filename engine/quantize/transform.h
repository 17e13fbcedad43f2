#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/checkpoint/hadamard.h"
#include "engine/model/source_model.h"
#include "engine/quantize/rescale.h"

namespace quarot {

// Reads a model's weights in a checkpoint's form: sliced and padded and, if `rotated`, with the
// norms' gains and the Hadamard transforms folded in. The model's output stays the same.
class Transform {
 public:
  // The matrices are in the memory of the device of `ops`.
  Transform(const SourceModel& source, const Shape& shape, bool rotated, MatrixOps& ops);

  // From now on, keeps the most recent layer's linears in the device's memory as they were read.
  void EnableLayerCache() { cache_enabled_ = true; }

  MatrixOps& ops() const { return ops_; }
  const ModelConfig& config() const { return config_; }
  const Shape& shape() const { return shape_; }
  Rotations rotations() const;
  std::span<const float> signs() const { return signs_; }

  // Reuses the memory of `out`. `rescaler` may be null. So may `incoherence`, which takes four more
  // passes over the weights.
  absl::Status ReadLinear(int layer, Linear linear, Rescaler* rescaler, Incoherence* incoherence,
                          FloatMatrix& out) const;

  // `table` is kEmbedding or kHead.
  absl::StatusOr<FloatMatrix> ReadTable(Weight table) const;

  // The gain that a norm must still apply at run time. Empty if it is folded.
  absl::StatusOr<std::vector<float>> ReadUnfoldedGain(Weight norm, int layer) const;

 private:
  // Where each of a source matrix's rows or columns goes.
  using Placement = std::vector<int>;
  struct Part;

  struct CachedLinear {
    int layer = -1;
    FloatMatrix matrix;
  };

  Placement PlaceHeads(int per_kv_head, int stride, int first) const;
  Placement PlaceChannels(int stride, int first) const;
  static size_t CountWeights(std::span<const Part> parts, const Placement& columns);
  std::vector<Part> PartsOf(Linear linear) const;
  absl::StatusOr<std::vector<float>> ReadGain(Weight norm, int layer) const;
  Placement PlaceColumns(Linear linear) const;
  absl::Status ReadUnrotated(int layer, Linear linear, FloatMatrix& out) const;
  absl::Status ReadThroughCache(int layer, Linear linear, FloatMatrix& out) const;
  absl::Status ReadParts(std::span<const Part> parts, int layer, const Placement& columns,
                         std::span<const float> gain, FloatMatrix& out) const;
  absl::Status ReadPartRows(const Part& part, int layer, const Placement& columns,
                            std::span<const float> gain, int64_t row_stride, float* host) const;
  absl::Status RotateLinear(Linear linear, FloatMatrix& matrix) const;
  absl::Status RotateInputs(FloatMatrix& matrix, std::span<const float> signs,
                            Rotation rotation) const;
  absl::Status RotateOutputs(FloatMatrix& matrix, int first, int period,
                             std::span<const float> signs, Rotation rotation) const;

  const SourceModel& source_;
  const ModelConfig& config_;
  Shape shape_;
  bool rotated_;
  MatrixOps& ops_;
  std::vector<float> signs_;
  Hadamards hadamards_;
  bool cache_enabled_ = false;
  mutable std::array<CachedLinear, 4> cache_;  // by Linear
};

}  // namespace quarot
