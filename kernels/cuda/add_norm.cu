// The residual add, RMSNorm, the norm's weight in the basis from before R1, and quantization, in
// one pass. A CTA has one token, in registers: a warp has 512 values, and register 4j + i of a lane
// is value 128j + 4 * lane + i of those.

#include <algorithm>
#include <bit>

#include "kernels/cuda/hadamard.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quantize.h"

namespace quarot::cuda {
namespace {

constexpr int kThreadValues = 16;
constexpr int kWarpValues = kThreadValues * kWarpSize;
using Values = float[kThreadValues];

// Calls visit(the index in the row, 4 registers) for those that are within `width`.
template <typename Visit>
QUAROT_DEVICE void ForEachVector(int width, Values& x, Visit visit) {
  QUAROT_UNROLL
  for (int j = 0; j < 4; ++j) {
    const int index = GetWarp() * kWarpValues + 128 * j + 4 * GetLane();
    if (index < width) visit(index, x + 4 * j);
  }
}

QUAROT_DEVICE void AddPartialSums(const Partials& partials, std::byte* row, Values& x) {
  const auto add_floats = [&](DataType type) {
    ForEachVector(partials.width, x, [&](int index, float* four) {
      float addends[4];
      LoadFloats<4>({row, type}, index, addends);
      QUAROT_UNROLL
      for (int i = 0; i < 4; ++i) four[i] += addends[i];
    });
  };
  if (partials.bits == kWireBfloatBits) {
    add_floats(DataType::kBfloat16);
  } else if (partials.bits == kWireFloatBits) {
    add_floats(DataType::kFloat32);
  } else {
    const bool nibbles = partials.bits == 4;
    ForEachVector(partials.width, x, [&](int index, float* four) {
      const float scale = At<float>(row + partials.code_bytes() + 4 * (index / kWireGroup));
      const auto word =
          At<uint32_t>(row + (nibbles ? index / kWireGroup * 32 + index % 32 : index));
      const int low_nibble_shift = nibbles && index % kWireGroup < 32 ? 4 : 0;
      QUAROT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const auto top_aligned = static_cast<int32_t>(word << (24 - 8 * i + low_nibble_shift));
        four[i] += static_cast<float>(top_aligned >> (32 - partials.bits)) * scale;
      }
    });
  }
}

// The butterflies between a warp's values that are less than `size` apart. It is at least 16.
QUAROT_DEVICE void TransformWithinWarp(int size, Values& x) {
  ButterflyRegisters(x, 1);
  ButterflyRegisters(x, 2);
  for (int lane_mask = 1; lane_mask < kWarpSize && 4 * lane_mask < size; lane_mask *= 2)
    ButterflyLanes(x, lane_mask);
  if (size > 128) ButterflyRegisters(x, 4);
  if (size > 256) ButterflyRegisters(x, 8);
}

QUAROT_DEVICE void StoreToShared(int width, Values& x) {
  ForEachVector(width, x,
                [](int index, float* four) { StoreFloats<4>(GetSharedValues(), index, four); });
  SyncBlock();
}

// H diag(weight) H across the warps, for a power of two from 512 to 8,192. A thread takes every
// value that those butterflies join.
QUAROT_DEVICE void ScaleAcrossWarps(int width, const float* weight, Values& x) {
  const int stride = GetThreadCount();
  const auto transform = [&] {
    QUAROT_UNROLL
    for (int mask = 1; mask < kThreadValues; mask *= 2) {
      if (mask * stride >= kWarpValues) ButterflyRegisters(x, mask);
    }
  };
  float* column = GetSharedValues() + GetThread();
  StoreToShared(width, x);
  QUAROT_UNROLL
  for (int i = 0; i < kThreadValues; ++i) x[i] = column[i * stride];
  transform();
  QUAROT_UNROLL
  for (int i = 0; i < kThreadValues; ++i) x[i] *= weight[GetThread() + i * stride];
  transform();
  QUAROT_UNROLL
  for (int i = 0; i < kThreadValues; ++i) column[i * stride] = x[i];
  SyncBlock();
  ForEachVector(width, x,
                [](int index, float* four) { LoadFloats<4>(GetSharedValues(), index, four); });
}

// Multiplies the token, as a matrix of 2^column_bits columns, by `factor` or its transpose.
QUAROT_DEVICE void MultiplyByFactor(int width, const DenseFactor& factor, int column_bits,
                                    bool transpose, Values& x) {
  StoreToShared(width, x);
  ForEachVector(width, x, [&](int index, float* four) {
    const int row = index >> column_bits;
    four[0] = four[1] = four[2] = four[3] = 0;
    for (int j = 0; j < width >> column_bits; ++j) {
      const float entry = transpose ? factor.Get(j, row) : factor.Get(row, j);
      float in[4];
      LoadFloats<4>(GetSharedValues(), index + (j - row) * (1 << column_bits), in);
      QUAROT_UNROLL
      for (int i = 0; i < 4; ++i) four[i] = fmaf(entry, in[i], four[i]);
    }
  });
  SyncBlock();
}

struct NormShape {
  int inner = 0;       // the order of the basis's Walsh-Hadamard matrix; 0 if there is no basis
  int warp_bits = 0;   // the index bits that TransformWithinWarp covers
  DenseFactor factor;  // the rest
};

// The result is `shape.inner` times too large, if there is a basis.
QUAROT_DEVICE void ApplyNormWeight(int width, const NormShape& shape, const float* weight,
                                   Values& x) {
  if (shape.inner > 0) TransformWithinWarp(shape.inner, x);
  if (shape.inner == width && width >= kWarpValues && width <= kThreadValues * kWarpValues) {
    ScaleAcrossWarps(width, weight, x);
  } else {
    if (shape.inner > 0) MultiplyByFactor(width, shape.factor, shape.warp_bits, true, x);
    ForEachVector(width, x, [&](int index, float* four) {
      QUAROT_UNROLL
      for (int i = 0; i < 4; ++i) four[i] *= weight[index + i];
    });
    if (shape.inner > 0) MultiplyByFactor(width, shape.factor, shape.warp_bits, false, x);
  }
  if (shape.inner > 0) TransformWithinWarp(shape.inner, x);
}

__global__ void __launch_bounds__(kMaxNormWidth / kThreadValues)
    AddNormKernel(Partials partials, float* residual, Norm norm, NormShape shape, Activations out) {
  const int width = partials.width;
  LaunchDependents();
  if (norm.gain != nullptr && kThreadValues * GetThread() < width)
    PrefetchToL2(norm.gain + kThreadValues * GetThread());
  GridDependencySync();
  residual += int64_t{blockIdx.x} * width;
  Values x = {}, sums = {};
  ForEachVector(width, x, [&](int index, float* four) { LoadFloats<4>(residual, index, four); });
  QUAROT_NO_UNROLL
  for (int rank = 0; rank < partials.ranks; ++rank)
    AddPartialSums(partials, partials.Row(rank, blockIdx.x), sums);
  float square_sum = 0;
  QUAROT_UNROLL
  for (int i = 0; i < kThreadValues; ++i) {
    x[i] += sums[i];
    square_sum = fmaf(x[i], x[i], square_sum);
  }
  ForEachVector(width, x, [&](int index, float* four) { StoreFloats<4>(residual, index, four); });
  if (norm.gain != nullptr) ApplyNormWeight(width, shape, norm.gain, x);

  // The norm is a scalar, so it changes only the scale, and one reduction serves both.
  const float2 reduced = BlockReduce(float2{square_sum, GetAbsMax(x)}, [](float2 a, float2 b) {
    return float2{a.x + b.x, fmaxf(a.y, b.y)};
  });
  float multiplier = 1 / (sqrtf(reduced.x / static_cast<float>(norm.width) + norm.epsilon) *
                          static_cast<float>(std::max(shape.inner, 1)));
  if (out.bits != kFloatBits) {
    const SymmetricQuantizer quantizer(out.bits, ActivationClip(out.bits), reduced.y);
    QUAROT_UNROLL
    for (int i = 0; i < kThreadValues; ++i) x[i] = quantizer.Round(x[i]);
    multiplier *= quantizer.scale;
  }
  const Activations row = out.From(blockIdx.x);
  ForEachVector(width, x, [&](int index, float* four) {
    if (out.integer) {
      At<uint32_t>(row.codes(0) + index) = QuantizeFour(four, 1);
    } else {
      At<float4>(row.floats(0) + index) = {four[0] * multiplier, four[1] * multiplier,
                                           four[2] * multiplier, four[3] * multiplier};
    }
  });
  if (out.integer && GetThread() == 0) row.scales()[0] = {.scale = multiplier};
}

}  // namespace

cudaError_t AddNorm(const Gpu& gpu, const Partials& partials, int token_count, float* residual,
                    const Norm& norm, const Activations& out) {
  if (partials.width > kMaxNormWidth) return cudaErrorInvalidValue;
  NormShape shape = {};
  if (norm.gain != nullptr && norm.basis.size > 0) {
    shape.inner = norm.basis.size / norm.basis.order;
    const int inner_bits = std::countr_zero(static_cast<unsigned>(shape.inner));
    shape.warp_bits = std::min(inner_bits, std::countr_zero(unsigned{kWarpValues}));
    shape.factor = {norm.basis.factor, norm.basis.order, inner_bits - shape.warp_bits};
  }
  return LaunchKernel(
      gpu, AddNormKernel,
      {.grid = token_count,
       .thread_count = static_cast<int>(CeilDiv(partials.width, kWarpValues)) * kWarpSize,
       .shared_bytes = kReduceBytes + (shape.inner > 0 ? 4 * partials.width : 0)},
      partials, residual, norm, shape, out);
}

}  // namespace quarot::cuda
