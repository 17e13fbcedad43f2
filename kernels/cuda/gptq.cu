// The parts of GPTQ that cuBLAS and cuSOLVER do not have.

#include "kernels/cuda/quantizer_elementwise.h"

namespace quarot::cuda {
namespace {

constexpr int kRoundBlockThreads = 64;

QUAROT_DEVICE int GetSourceColumn(const int32_t* order, int column) {
  if (order == nullptr) return column;
  return order[column / kBlockColumns] * kBlockColumns + column % kBlockColumns;
}

struct GatherElement {
  QUAROT_DEVICE void operator()(int64_t row, int column) const {
    out.data[row * out.width + column] = in[row * out.width + GetSourceColumn(order, column)];
  }
  const float* in;
  const int32_t* order;
  FloatMatrixView out;
};

struct DequantizeElement {
  QUAROT_DEVICE void operator()(int64_t row, int column) const {
    const Activations token = in.From(row);
    const int source = GetSourceColumn(order, column);
    out.data[row * out.width + column] =
        token.scales()[source / in.depth].scale * static_cast<float>(token.codes(0)[source]);
  }
  Activations in;
  const int32_t* order;
  FloatMatrixView out;
};

struct TransposeElement {
  QUAROT_DEVICE void operator()(int64_t j, int64_t k) const {
    if (from_lower ? k <= j : k >= j) out[k * n + j] = in[j * n + k];
  }
  const float* in;
  int n;
  bool from_lower;
  float* out;
};

struct PackTriangleElement {
  QUAROT_DEVICE void operator()(int64_t j, int64_t k) const {
    if (k >= j) return;
    triangle[TriangleRowOffset(j) + k] = FloatToHalf(factor[j * n + k] * (1 / factor[k * n + k]));
  }
  const float* factor;
  int n;
  uint16_t* triangle;
};

struct UnpackTriangleElement {
  QUAROT_DEVICE void operator()(int64_t j, int64_t k) const {
    if (k < j) factor[j * n + k] = HalfToFloat(triangle[TriangleRowOffset(j) + k]);
  }
  const uint16_t* triangle;
  int n;
  float* factor;
};

// One warp.
__global__ void DampKernel(float* matrix, int64_t n, float share) {
  StartKernel();
  double trace = 0;
  for (int i = GetLane(); i < n; i += kWarpSize) trace += matrix[i * (n + 1)];
  const auto added =
      static_cast<float>(share * WarpReduce(trace, SumOp()) / static_cast<double>(n));
  for (int i = GetLane(); i < n; i += kWarpSize) matrix[i * (n + 1)] += added;
}

__global__ void __launch_bounds__(kRoundBlockThreads) RoundBlockKernel(GptqBlock block) {
  StartKernel();
  const auto row = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (row < block.rows) RoundBlockRow(block, row);
}

}  // namespace

cudaError_t GatherBlocks(const Gpu& gpu, const float* in, const int32_t* order,
                         const FloatMatrixView& out) {
  return LaunchElementwise(gpu, out.row_count, out.width, GatherElement{in, order, out});
}

cudaError_t Dequantize(const Gpu& gpu, const Activations& in, const int32_t* order,
                       const FloatMatrixView& out) {
  return LaunchElementwise(gpu, out.row_count, out.width, DequantizeElement{in, order, out});
}

cudaError_t TransposeTriangle(const Gpu& gpu, const float* in, int n, bool from_lower, float* out) {
  return LaunchElementwise(gpu, n, n, TransposeElement{in, n, from_lower, out});
}

cudaError_t Damp(const Gpu& gpu, float* matrix, int n, float share) {
  return LaunchKernel(gpu, DampKernel, {.grid = 1, .thread_count = kWarpSize}, matrix, int64_t{n},
                      share);
}

cudaError_t PackTriangle(const Gpu& gpu, const float* factor, int n, uint16_t* triangle) {
  return LaunchElementwise(gpu, n, n, PackTriangleElement{factor, n, triangle});
}

cudaError_t UnpackTriangle(const Gpu& gpu, const uint16_t* triangle, int n, float* factor) {
  return LaunchElementwise(gpu, n, n, UnpackTriangleElement{triangle, n, factor});
}

cudaError_t RoundBlock(const Gpu& gpu, const GptqBlock& block) {
  return LaunchKernel(
      gpu, RoundBlockKernel,
      {.grid = CeilDiv(block.rows, kRoundBlockThreads), .thread_count = kRoundBlockThreads}, block);
}

}  // namespace quarot::cuda
