// Statistics, rescaling and rounding of fp32 weights.

#include "kernels/cuda/quantizer_elementwise.h"
#include "kernels/scale_search.h"

namespace quarot::cuda {
namespace {

// The reductions give a warp to each row or group.
constexpr int kWarpsPerBlock = 4;

QUAROT_DEVICE int64_t GetGlobalWarpIndex() {
  return int64_t{blockIdx.x} * kWarpsPerBlock + threadIdx.x / kWarpSize;
}

QUAROT_DEVICE int ComputeWeightCode(float weight, float inverse_scale, int bits) {
  const float level = fmaf(weight, inverse_scale, static_cast<float>(CodeOffset(bits)));
  return RoundToInt(
      Clamp(CodeStep(bits) == 2 ? level * 0.5F : level, 0, static_cast<float>((1 << bits) - 1)));
}

__global__ void RowSquaresKernel(FloatMatrixView matrix, float outlier_threshold, float* sums,
                                 float* maxima, int32_t* outlier_counts) {
  StartKernel();
  const int64_t row = GetGlobalWarpIndex();
  if (row >= matrix.row_count) return;
  float sum = 0, maximum = 0;
  int32_t outlier_count = 0;
  for (int k = GetLane(); k < matrix.width; k += kWarpSize) {
    const float value = matrix.data[row * matrix.width + k];
    sum += value * value;
    maximum = fmaxf(maximum, value * value);
    outlier_count += value * value > outlier_threshold ? 1 : 0;
  }
  sum = WarpReduce(sum, SumOp());
  maximum = WarpReduce(maximum, MaxOp());
  outlier_count = WarpReduce(outlier_count, SumOp());
  if (GetLane() != 0) return;
  if (sums != nullptr) sums[row] = sum;
  if (maxima != nullptr) maxima[row] = maximum;
  if (outlier_counts != nullptr) outlier_counts[row] = outlier_count;
}

// `weights` is [segment_count, segment_width]. A segment's last group may be short.
__global__ void SearchScalesKernel(const float* weights, int64_t segment_count, int segment_width,
                                   int group_size, int bits, float* out) {
  StartKernel();
  const int64_t group = GetGlobalWarpIndex();
  const int64_t groups_per_segment = CeilDiv(segment_width, group_size);
  if (group >= segment_count * groups_per_segment) return;
  const float* segment = weights + group / groups_per_segment * segment_width;
  const int start = static_cast<int>(group % groups_per_segment) * group_size;
  const int end = start + group_size < segment_width ? start + group_size : segment_width;
  float max_magnitude = 0;
  for (int k = start + GetLane(); k < end; k += kWarpSize) {
    max_magnitude = fmaxf(max_magnitude, fabsf(segment[k]));
  }
  // All lanes get the same bits from a reduction, so they take the same branches of the search.
  const auto compute_loss = [&](float scale) {
    const float inverse_scale = InverseOrZero(scale);
    float loss = 0;
    for (int k = start + GetLane(); k < end; k += kWarpSize) {
      const int level =
          ComputeWeightCode(segment[k], inverse_scale, bits) * CodeStep(bits) - CodeOffset(bits);
      const float error = fmaf(static_cast<float>(level), -scale, segment[k]);
      loss = fmaf(error, error, loss);
    }
    return WarpReduce(loss, SumOp());
  };
  const float scale = SearchWeightScale(WarpReduce(max_magnitude, MaxOp()), bits, compute_loss);
  if (GetLane() == 0) out[group] = scale;
}

struct ScaleElement {
  QUAROT_DEVICE void operator()(int64_t row, int column) const {
    matrix.data[row * matrix.width + column] *= row_scales[row] * column_scales[column];
  }
  FloatMatrixView matrix;
  const float *row_scales, *column_scales;
};

struct AccumulateColumnSquare {
  QUAROT_DEVICE void operator()(int row, int column) {
    const float value = matrix.data[int64_t{row} * matrix.width + column];
    sum += value * value * InverseOrZero(row_sums[row]);
    if ((row + 1) % chunk_rows == 0 || row + 1 == matrix.row_count) {
      out[row / chunk_rows * int64_t{matrix.width} + column] = sum;
    }
  }
  FloatMatrixView matrix;
  const float* row_sums;
  int chunk_rows;
  float* out;
  float sum = 0;  // each thread has its own copy
};

struct RoundElement {
  QUAROT_DEVICE void operator()(int row, int column) const {
    float scale = format.scales[row];
    if (format.group != 0) {
      const int64_t offset =
          format.GroupsAt(column / format.depth, row / kTileRows, column % format.depth);
      scale *= static_cast<float>(format.group_scales[offset + row % kTileRows]);
    }
    const int64_t index = int64_t{row} * format.segments * format.depth + column;
    if (format.bits == kFloatBits) {
      static_cast<uint16_t*>(codes)[index] = FloatToHalf(weights[index] * InverseOrZero(scale));
    } else {
      static_cast<uint8_t*>(codes)[index] = static_cast<uint8_t>(
          ComputeWeightCode(weights[index], InverseOrZero(scale), format.bits));
    }
  }
  const float* weights;
  Matrix format;
  void* codes;
};

}  // namespace

cudaError_t ScaleMatrix(const Gpu& gpu, const FloatMatrixView& matrix, const float* row_scales,
                        const float* column_scales) {
  return LaunchElementwise(gpu, matrix.row_count, matrix.width,
                           ScaleElement{matrix, row_scales, column_scales});
}

cudaError_t ReduceRowSquares(const Gpu& gpu, const FloatMatrixView& matrix, float outlier_threshold,
                             float* sums, float* maxima, int32_t* outlier_counts) {
  return LaunchKernel(gpu, RowSquaresKernel,
                      {.grid = CeilDiv(matrix.row_count, kWarpsPerBlock),
                       .thread_count = kWarpsPerBlock * kWarpSize},
                      matrix, outlier_threshold, sums, maxima, outlier_counts);
}

cudaError_t SumColumnSquares(const Gpu& gpu, const FloatMatrixView& matrix, const float* row_sums,
                             int chunk_rows, float* out) {
  return LaunchElementwise(gpu, matrix.row_count, matrix.width,
                           AccumulateColumnSquare{matrix, row_sums, chunk_rows, out}, chunk_rows);
}

cudaError_t SearchScales(const Gpu& gpu, const float* weights, const Matrix& format, float* out) {
  const bool grouped = format.group != 0;
  const int64_t segment_count = int64_t{format.rows} * (grouped ? format.segments : 1);
  const int segment_width = format.depth * (grouped ? 1 : format.segments);
  const int group_size = grouped ? format.group : segment_width;
  const int64_t group_count = segment_count * CeilDiv(segment_width, group_size);
  return LaunchKernel(
      gpu, SearchScalesKernel,
      {.grid = CeilDiv(group_count, kWarpsPerBlock), .thread_count = kWarpsPerBlock * kWarpSize},
      weights, segment_count, segment_width, group_size, format.bits, out);
}

cudaError_t RoundWeights(const Gpu& gpu, const float* weights, const Matrix& format, void* codes) {
  return LaunchElementwise(gpu, format.rows, format.segments * format.depth,
                           RoundElement{weights, format, codes});
}

}  // namespace quarot::cuda
