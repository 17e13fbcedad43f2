#include "engine/quantize/rescale.h"

#include <cmath>

namespace quarot {
namespace {

// A channel counts as at least this share of the median, so that no scale is extreme.
constexpr float kLeastSize = 1.0F / 32;

// A norm rescales only if that leaves at most this share of the noise.
constexpr double kMostNoiseLeft = 0.9;

// Each row has a scale of its own, so each counts alike.
absl::StatusOr<std::vector<float>> ComputeColumnSizes(const FloatMatrix& matrix, MatrixOps& ops) {
  constexpr int kChunkCount = 16;
  ASSIGN_OR_RETURN(
      const std::vector<float> sums,
      ops.SumColumnSquares(matrix, static_cast<int>(CeilDiv(matrix.rows(), kChunkCount))));
  std::vector<float> sizes(matrix.width());
  for (size_t k = 0; k < sizes.size(); ++k) {
    for (size_t i = k; i < sums.size(); i += sizes.size()) sizes[k] += sums[i];
    sizes[k] = std::sqrt(sizes[k]);
  }
  return sizes;
}

// As multiples of the median of those that are not padding.
void MakeRelative(std::vector<float>& sizes) {
  std::vector<float> used;
  std::ranges::copy_if(sizes, std::back_inserter(used), [](float size) { return size > 0; });
  std::ranges::sort(used);
  const float inverse = used.empty() ? 0 : InverseOrZero(used[used.size() / 2]);
  for (float& size : sizes) size = std::max(kLeastSize, size * inverse);
}

// The query heads of a group read the same values, so their channels must scale alike.
void ShareWithinGroups(const Shape& shape, std::vector<float>& sizes) {
  const int span = shape.group * shape.head_dim;
  for (int first = 0; first < std::ssize(sizes); first += span) {
    for (int i = first; i < first + shape.head_dim; ++i) {
      float squares = 0;
      for (int k = i; k < first + span; k += shape.head_dim) squares += sizes[k] * sizes[k];
      for (int k = i; k < first + span; k += shape.head_dim) sizes[k] = std::sqrt(squares);
    }
  }
}

// Noise goes as the inputs' squared norm times the weights'.
double NoiseLeft(const std::vector<float>& weights, const std::vector<float>& inputs,
                 const std::vector<float>& scales) {
  double w = 0, x = 0, scaled_w = 0, scaled_x = 0;
  for (size_t k = 0; k < scales.size(); ++k) {
    w += std::pow(weights[k], 2);
    x += std::pow(inputs[k], 2);
    scaled_w += std::pow(weights[k] / scales[k], 2);
    scaled_x += std::pow(inputs[k] * scales[k], 2);
  }
  return scaled_w * scaled_x / (w * x);
}

}  // namespace

std::vector<float> Rescaler::RowScales(Linear linear, int rows) const {
  std::vector<float> scales(rows, 1);
  if (linear == kGateUp) {
    const int ffn = shape_.slice_ffn;
    for (int i = 0; i < rows / 2; ++i) scales[i + (i / ffn + 1) * ffn] = scales_[kDown][i];
  } else if (linear == kQkv) {
    const Heads heads{shape_.slices * shape_.slice_kv_heads, shape_.group, shape_.head_dim};
    for (int head = 0; head < heads.kv_heads; ++head) {
      std::copy_n(&scales_[kOutput][heads.OutputAt(0, head, 0)], heads.head_dim,
                  &scales[heads.QkvAt(0, head, heads.group + 1)]);
    }
  }
  return scales;
}

absl::Status Rescaler::Apply(Linear linear, FloatMatrix& matrix, MatrixOps& ops) {
  ASSIGN_OR_RETURN(std::vector<float> weights, ComputeColumnSizes(matrix, ops));
  std::vector<float> inputs = inputs_ != nullptr ? (*inputs_)[linear] : std::vector<float>();
  for (std::vector<float>* sizes : {&weights, &inputs}) {
    if (linear == kOutput) ShareWithinGroups(shape_, *sizes);
    MakeRelative(*sizes);
  }
  // Trained models tend to give small weights to large inputs.
  for (size_t k = inputs.size(); k < weights.size(); ++k) inputs.push_back(1 / weights[k]);

  // Rounded inputs do best with half of the unevenness moved to the weights. GPTQ alone does best
  // with nearly even weights, since it makes use of uneven inputs.
  const float share = scheme_.InputBits(linear) == 4 ? 0.5F : 0.25F;
  std::vector<float> scales(weights.size());
  for (size_t k = 0; k < scales.size(); ++k) {
    scales[k] = std::pow(weights[k], 1 - share) / std::pow(inputs[k], share);
  }
  std::vector<float> inverses(scales.size(), 1);
  if (WritesResidual(linear) || NoiseLeft(weights, inputs, scales) <= kMostNoiseLeft) {
    std::ranges::transform(scales, inverses.begin(), [](float scale) { return 1 / scale; });
    scales_[linear] = std::move(scales);
  }

  const std::vector<float> row_scales = RowScales(linear, matrix.rows());
  for (size_t row = 0; row < matrix.bias.size(); ++row) matrix.bias[row] *= row_scales[row];
  return ops.Scale(matrix, row_scales, inverses);
}

}  // namespace quarot
