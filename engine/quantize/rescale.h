#pragma once

#include <array>
#include <vector>

#include "engine/quantize/matrix_ops.h"

namespace quarot {

// For each linear of a layer, the root mean square of each input channel before it is rotated.
using InputSizes = std::array<std::vector<float>, 4>;

// Rescales one layer's channels before they are rotated. Rounding noise is spread evenly over a
// linear's channels, so it costs least where their weights and their inputs are of like size.
//
// A channel's weights are divided by its scale, and whatever makes the channel multiplies by it:
// `up` for `down`, `v` for `o`, and the norm for the other two.
class Rescaler {
 public:
  // Without `inputs` the scales come from the weights alone. `inputs` must outlive this.
  Rescaler(const Shape& shape, const Scheme& scheme, const InputSizes* inputs)
      : shape_(shape), scheme_(scheme), inputs_(inputs) {}

  // Takes a layer's linears from the last to the first, not yet rotated.
  absl::Status Apply(Linear linear, FloatMatrix& matrix, MatrixOps& ops);

  // What the norm before kQkv or kGateUp must multiply by. That costs it two rotations, so it is
  // empty where there is little to gain.
  const std::vector<float>& gain(Linear linear) const { return scales_[linear]; }

 private:
  // For each of a linear's rows, the scale of the channel that it makes.
  std::vector<float> RowScales(Linear linear, int rows) const;

  Shape shape_;
  Scheme scheme_;
  const InputSizes* inputs_;
  std::array<std::vector<float>, 4> scales_;
};

}  // namespace quarot
