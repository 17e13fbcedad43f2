// Hadamard rotations of weights, in fp32 and in place. Each pass streams through global memory, so
// a vector may have any length, and rows and columns take the same kernels.

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/cuda/common.h"
#include "kernels/cuda/quantizer_kernels.h"

namespace quarot::cuda {
namespace {

constexpr int kThreadCount = 128;
constexpr int kMaxRadix = 16;
constexpr int kFactorColumns = 16;

// A thread transforms Radix floats that lie `distance` apart. `signs` is for the first pass only,
// where those floats belong to consecutive elements.
template <int Radix>
__global__ void WalshPassKernel(StridedVectors vectors, int64_t distance, float scale,
                                const float* signs) {
  StartKernel();
  const int64_t index = int64_t{blockIdx.x} * kThreadCount + threadIdx.x;
  const int64_t threads_per_vector = int64_t{vectors.length} * vectors.element_width / Radix;
  if (index >= vectors.count * threads_per_vector) return;
  const int64_t group = index % threads_per_vector / distance;
  float* x = vectors.data + index / threads_per_vector * vectors.pitch + group * Radix * distance +
             index % distance;
  float values[Radix];
  QUAROT_UNROLL
  for (int i = 0; i < Radix; ++i) {
    values[i] = x[i * distance] * (signs == nullptr ? scale : scale * signs[group * Radix + i]);
  }
  QUAROT_UNROLL
  for (int bit = 1; bit < Radix; bit *= 2) {
    QUAROT_UNROLL
    for (int i = 0; i < Radix; ++i) {
      if ((i & bit) != 0) continue;
      const float difference = values[i] - values[i | bit];
      values[i] += values[i | bit];
      values[i | bit] = difference;
    }
  }
  QUAROT_UNROLL
  for (int i = 0; i < Radix; ++i) x[i * distance] = values[i];
}

// A vector is a matrix [order, width]. A block multiplies kFactorColumns of its columns by F.
__global__ void FactorKernel(StridedVectors vectors, int order, int64_t width, const float* factor,
                             bool inverse) {
  StartKernel();
  const int64_t first_column = int64_t{blockIdx.x} * kFactorColumns;
  const auto column = static_cast<int>(threadIdx.x % kFactorColumns);
  const auto first_row = static_cast<int>(threadIdx.x / kFactorColumns);
  constexpr int kRowStep = kThreadCount / kFactorColumns;
  float* x = vectors.data + first_column / width * vectors.pitch + first_column % width + column;
  float* tile = reinterpret_cast<float*>(GetSharedMemory()) + column;
  for (int i = first_row; i < order; i += kRowStep) tile[i * kFactorColumns] = x[i * width];
  SyncBlock();
  for (int i = first_row; i < order; i += kRowStep) {
    float sum = 0;
    for (int j = 0; j < order; ++j) {
      sum = fmaf(factor[inverse ? j * order + i : i * order + j], tile[j * kFactorColumns], sum);
    }
    x[i * width] = sum;
  }
}

}  // namespace

cudaError_t RotateVectors(const Gpu& gpu, const StridedVectors& vectors, const float* signs,
                          int order, const float* factor, bool inverse) {
  const auto kernels = std::array{WalshPassKernel<1>, WalshPassKernel<2>, WalshPassKernel<4>,
                                  WalshPassKernel<8>, WalshPassKernel<kMaxRadix>};
  const int walsh_order = vectors.length / order;
  const int64_t width = int64_t{walsh_order} * vectors.element_width;
  const int64_t float_count = vectors.count * order * width;
  float scale = 1 / std::sqrt(static_cast<float>(walsh_order));
  int64_t distance = vectors.element_width;
  do {
    const auto radix = static_cast<unsigned>(std::min<int64_t>(kMaxRadix, width / distance));
    const cudaError_t error = LaunchKernel(
        gpu, kernels[std::countr_zero(radix)],
        {.grid = CeilDiv(float_count / radix, kThreadCount), .thread_count = kThreadCount}, vectors,
        distance, scale, signs);
    if (error != cudaSuccess) return error;
    distance *= radix;
    scale = 1;
    signs = nullptr;
  } while (distance < width);
  if (order == 1) return cudaSuccess;
  return LaunchKernel(gpu, FactorKernel,
                      {.grid = vectors.count * width / kFactorColumns,
                       .thread_count = kThreadCount,
                       .shared_bytes = int64_t{4} * order * kFactorColumns},
                      vectors, order, width, factor, inverse);
}

}  // namespace quarot::cuda
