// Kernels that only move or repack rows.

#include <numbers>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quantize.h"
#include "kernels/cuda/work_lists.h"
#include "kernels/device.h"

namespace quarot::cuda {
namespace {

constexpr int kRowThreads = 256;

__global__ void FillRandomKernel(uint64_t first, uint32_t mask, int64_t count, uint32_t* out) {
  StartKernel();
  const int64_t stride = int64_t{gridDim.x} * kRowThreads;
  for (int64_t i = int64_t{blockIdx.x} * kRowThreads + GetThread(); i < count; i += stride)
    out[i] = RandomWord(first + i) & mask;
}

__global__ void GatherKernel(const uint4* in, int64_t width, const int32_t* indices, uint4* out) {
  StartKernel();
  for (int64_t i = GetThread(); i < width; i += kRowThreads)
    out[blockIdx.x * width + i] = in[indices[blockIdx.x] * width + i];
}

// The grid is (token, part of its columns).
__global__ void EmbedKernel(Matrix table, const int32_t* tokens, const int32_t* last_tokens,
                            float* out) {
  StartKernel();
  int32_t token = tokens[blockIdx.x];
  if (token < 0) token = last_tokens[-1 - token];
  const int column = static_cast<int>(blockIdx.y) * kRowThreads + GetThread();
  if (column >= table.depth) return;
  out[int64_t{blockIdx.x} * table.depth + column] =
      table.Unscaled(0, token, column) * table.scales[token];
}

// The angle is rounded to fp32, as in transformers, and then reduced in fp64.
__global__ void RopeAnglesKernel(Batch batch, int head_dim, const float* frequencies,
                                 int frequency_count, float* out) {
  StartKernel();
  const auto position = static_cast<float>(GetTokenPositions(batch)[blockIdx.x].position);
  for (int i = GetThread(); i < frequency_count; i += GetThreadCount()) {
    const double turns = double{position * frequencies[i]} * (std::numbers::inv_pi / 2);
    const float2 sin_cos = SinCosPi(static_cast<float>(2 * (turns - rint(turns))));
    out[int64_t{blockIdx.x} * head_dim + i] = sin_cos.y;
    out[int64_t{blockIdx.x} * head_dim + head_dim / 2 + i] = sin_cos.x;
  }
}

// 8 lanes take a group, each its values from 4 * i and from 4 * i + 32.
__global__ void PackPartialsKernel(FloatTensor x, Partials out) {
  StartKernel();
  const int group = (static_cast<int>(blockIdx.y) * kRowThreads + GetThread()) / 8;
  const int index = group * kWireGroup + GetLane() % 8 * 4;
  float values[8] = {};
  if (index < out.width) {
    LoadFloats<4>(x, int64_t{blockIdx.x} * out.width + index, values);
    LoadFloats<4>(x, int64_t{blockIdx.x} * out.width + index + 32, values + 4);
  }
  const float maximum = WarpReduce<8>(GetAbsMax(values), MaxOp());
  if (index >= out.width) return;
  std::byte* row = out.Row(0, blockIdx.x);
  if (out.bits == kWireFloatBits) {
    StoreFloats<4>({row, DataType::kFloat32}, index, values);
    return StoreFloats<4>({row, DataType::kFloat32}, index + 32, values + 4);
  }
  const SymmetricQuantizer quantizer(out.bits, 1, maximum);
  QUAROT_UNROLL
  for (float& value : values) value = quantizer.Round(value);
  const uint32_t low = QuantizeFour(values, 1), high = QuantizeFour(values + 4, 1);
  if (GetLane() % 8 == 0) At<float>(row + out.code_bytes() + 4 * group) = quantizer.scale;
  if (out.bits == 4) {
    At<uint32_t>(row + index - 32 * group) = (low & 0x0f0f0f0f) | (high << 4 & 0xf0f0f0f0);
  } else {
    At<uint32_t>(row + index) = low;
    At<uint32_t>(row + index + 32) = high;
  }
}

__global__ void CountDifferencesKernel(const uint32_t* a, const uint32_t* b, int64_t word_count,
                                       int* count) {
  StartKernel();
  const int64_t stride = int64_t{gridDim.x} * kRowThreads;
  for (int64_t i = int64_t{blockIdx.x} * kRowThreads + GetThread(); i < word_count; i += stride) {
    if (a[i] != b[i]) AtomicIncrement(count);
  }
}

// A thread takes four codes at a time.
template <bool Pack>
__global__ void NibblesKernel(Activations x, std::byte* wire) {
  StartKernel();
  const Activations row = x.From(blockIdx.x);
  wire += blockIdx.x * x.nibble_row_bytes();
  for (int i = GetThread(); i < x.width() / 4; i += kRowThreads) {
    uint32_t& bytes = At<uint32_t>(row.data + 4 * i);
    uint16_t& nibbles = At<uint16_t>(wire + 2 * i);
    if constexpr (Pack) {
      nibbles = (bytes & 15) | (bytes >> 4 & 0xf0) | (bytes >> 8 & 0xf00) | (bytes >> 12 & 0xf000);
    } else {
      const uint32_t spread = PermuteBytes(nibbles, nibbles >> 4, 0x5140) & 0x0f0f0f0f;
      bytes = spread | (spread & 0x08080808) * 30;  // extends the signs
    }
  }
  auto* scales = reinterpret_cast<SegmentScale*>(wire + x.width() / 2);
  for (int i = GetThread(); i < x.segments; i += kRowThreads) {
    (Pack ? scales : row.scales())[i] = (Pack ? row.scales() : scales)[i];
  }
}

LaunchConfig ConfigureRows(dim3 grid) { return {.grid = grid, .thread_count = kRowThreads}; }

}  // namespace

cudaError_t FillRandom(const Gpu& gpu, uint64_t first, uint32_t mask, int64_t count,
                       uint32_t* out) {
  return LaunchKernel(gpu, FillRandomKernel, ConfigureRows(8 * gpu.sm_count), first, mask, count,
                      out);
}

cudaError_t Gather(const Gpu& gpu, const std::byte* in, int64_t row_bytes, const int32_t* indices,
                   int row_count, std::byte* out) {
  return LaunchKernel(gpu, GatherKernel, ConfigureRows(row_count),
                      reinterpret_cast<const uint4*>(in), row_bytes / 16, indices,
                      reinterpret_cast<uint4*>(out));
}

cudaError_t Embed(const Gpu& gpu, const Matrix& table, const int32_t* tokens,
                  const int32_t* last_tokens, int token_count, float* out) {
  return LaunchKernel(gpu, EmbedKernel,
                      ConfigureRows(dim3(token_count, CeilDiv(table.depth, kRowThreads))), table,
                      tokens, last_tokens, out);
}

cudaError_t ComputeRopeAngles(const Gpu& gpu, const Batch& batch, int head_dim,
                              const float* frequencies, int frequency_count, float* out) {
  return LaunchKernel(gpu, RopeAnglesKernel, {.grid = batch.rows, .thread_count = 64}, batch,
                      head_dim, frequencies, frequency_count, out);
}

cudaError_t PackPartials(const Gpu& gpu, const FloatTensor& x, int token_count,
                         const Partials& out) {
  return LaunchKernel(gpu, PackPartialsKernel,
                      ConfigureRows(dim3(token_count, CeilDiv(out.width, 8 * kRowThreads))), x,
                      out);
}

cudaError_t PackNibbles(const Gpu& gpu, const Activations& x, int token_count, std::byte* out) {
  return LaunchKernel(gpu, NibblesKernel<true>, ConfigureRows(token_count), x, out);
}

cudaError_t UnpackNibbles(const Gpu& gpu, const std::byte* in, int token_count,
                          const Activations& out) {
  return LaunchKernel(gpu, NibblesKernel<false>, ConfigureRows(token_count), out,
                      const_cast<std::byte*>(in));
}

cudaError_t CountDifferences(const Gpu& gpu, const uint32_t* a, const uint32_t* b,
                             int64_t word_count, int* count) {
  return LaunchKernel(gpu, CountDifferencesKernel, ConfigureRows(8 * gpu.sm_count), a, b,
                      word_count, count);
}

}  // namespace quarot::cuda
