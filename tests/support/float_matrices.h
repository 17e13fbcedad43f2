#pragma once

// Inputs for the quantizer's operations, on any device.

#include <gtest/gtest.h>

#include <cmath>
#include <span>
#include <vector>

#include "engine/quantize/hessian.h"

namespace quarot {

inline FloatMatrix UploadMatrix(MatrixOps& ops, const Matrix& dimensions,
                                std::span<const float> values) {
  FloatMatrix matrix;
  EXPECT_EQ(matrix.Resize(ops.device(), dimensions), absl::OkStatus());
  ops.device().Upload(values.data(), 4 * matrix.size(), matrix.Row(0));
  return matrix;
}

// Adds the rows of x[rows, width] to `hessian` as 8-bit activations with two segments. Those of
// the first segment must be multiples of `step`, and those of the second of `step` / 2.
inline void AddInputs(Hessian& hessian, Device& device, std::span<const float> x, int width,
                      float step) {
  const auto row_count = static_cast<int>(x.size() / width);
  Activations input{.bits = 8, .integer = true, .depth = width / 2, .segments = 2};
  std::vector<std::byte> host(row_count * input.row_bytes());
  input.data = host.data();
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const int64_t segment = i % width / input.depth;
    const float scale = segment == 0 ? step : step / 2;
    input.From(i / width).scales()[segment].scale = scale;
    input.From(i / width).codes(0)[i % width] = static_cast<int8_t>(std::lround(x[i] / scale));
  }
  const DeviceMemory memory = device.Place(host.data(), std::ssize(host));
  input.data = memory.get();
  hessian.Add(input, row_count);
}

// Samples of an autoregressive process, so that adjacent columns are correlated. They suit
// AddInputs with `step`.
template <typename Normal>
std::vector<float> MakeCorrelatedInputs(int count, float step, Normal normal) {
  std::vector<float> inputs(count);
  float state = 0;
  for (float& input : inputs) {
    state = 0.9F * state + normal();
    input = step * std::clamp(std::round(state / step), -63.0F, 63.0F);
  }
  return inputs;
}

// The weights that a Matrix stands for, [rows, segments * depth].
inline std::vector<float> DequantizeWeights(const Matrix& w) {
  std::vector<float> values;
  for (int row = 0; row < w.rows; ++row) {
    for (int k = 0; k < w.segments * w.depth; ++k) {
      values.push_back(w.Unscaled(k / w.depth, row, k % w.depth) * w.scales[row]);
    }
  }
  return values;
}

}  // namespace quarot
