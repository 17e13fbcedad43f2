#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/quantize/packed_layer.h"
#include "engine/quantize/study.h"
#include "engine/runtime/layer_decoder.h"

namespace quarot {

// Calibration text is cut into windows of this many tokens.
inline int CalibrationWindow(const ModelConfig& config) { return std::min(config.context, 512); }

// Calibration runs the model in 8 bits, which is far quicker than float, and differs from it far
// less than the result will.
inline constexpr Scheme kCalibrationScheme{true, 8, 8, 8, 8};

// What the parts of a run of the quantizer share.
struct Workshop {
  const Transform& transform;
  const Scheme& scheme;
  Algebra& algebra;
};

// The calibration text's hidden states, carried through the model one layer at a time.
class Calibration {
 public:
  // `tokens` is whole windows.
  static absl::StatusOr<std::unique_ptr<Calibration>> Create(const Workshop& workshop,
                                                             std::span<const int32_t> tokens);

  // Studies a layer, or the head for the one after the last. No call may go back to an earlier one.
  absl::StatusOr<Study> StudyLayer(int layer);

 private:
  explicit Calibration(const Workshop& workshop) : shop_(workshop) {}

  // Finds the next layer's input sizes and key mean, on the first few windows.
  absl::StatusOr<Study> Survey();

  // Takes every window through the next layer.
  absl::Status Advance(const Study& study, const Decoder::Observer& observe);

  absl::Status Run(const PackedLayer& layer, size_t windows, bool keep,
                   const Decoder::Observer& observe);
  absl::StatusOr<Study> StudyHead();

  MatrixOps& ops() const { return shop_.algebra.ops(); }

  // A window's input of `linear` from before the rotations: [window, width] on the host, as from
  // MatrixOps::MapToHost. It is computed in `buffer`.
  absl::StatusOr<const float*> FetchUnrotated(Linear linear, const Activations& input,
                                              FloatMatrix& buffer) const;

  Workshop shop_;
  int next_layer_ = 0;
  PackedOuter outer_;
  std::unique_ptr<LayerDecoder> decoder_;
  TokenRun window_;
  std::vector<std::vector<float>> hidden_;  // for each window
};

}  // namespace quarot
