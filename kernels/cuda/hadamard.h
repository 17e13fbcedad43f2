#pragma once

// Hadamard transforms: butterflies in registers and across lanes, and a simple one for any shape.

#include "kernels/cuda/common.h"

namespace quarot::cuda {

// One unnormalized stage, between the registers whose indices differ in `mask`.
template <int Count>
QUAROT_DEVICE void ButterflyRegisters(float (&x)[Count], int mask) {
  QUAROT_UNROLL
  for (int i = 0; i < Count; ++i) {
    if ((i & mask) != 0) continue;
    const float low = x[i], high = x[i | mask];
    x[i] = low + high, x[i | mask] = low - high;
  }
}

// The same between the lanes whose indices differ in `lane_mask`.
template <int Count>
QUAROT_DEVICE void ButterflyLanes(float (&x)[Count], int lane_mask) {
  const float sign = (GetLane() & lane_mask) != 0 ? -1 : 1;
  QUAROT_UNROLL
  for (int i = 0; i < Count; ++i) x[i] = fmaf(x[i], sign, ShuffleXor(x[i], lane_mask));
}

// The unnormalized transform of the Size * 4 values that 4 adjacent lanes hold, for each run of
// Size registers.
template <int Size, int Count>
QUAROT_DEVICE void TransformQuadOfLanes(float (&x)[Count]) {
  QUAROT_UNROLL
  for (int mask = 1; mask < Size; mask *= 2) ButterflyRegisters(x, mask);
  ButterflyLanes(x, 1);
  ButterflyLanes(x, 2);
}

// The part of a Rotation that is applied as a dense matrix: its factor (x) an unnormalized
// Walsh-Hadamard matrix of order 2^walsh_bits.
struct DenseFactor {
  QUAROT_DEVICE float Get(int row, int column) const {
    const float entry = factor[(row >> walsh_bits) * order + (column >> walsh_bits)];
    return CountBits(row & column & ((1 << walsh_bits) - 1)) % 2 == 0 ? entry : -entry;
  }

  const float* factor;
  int order;
  int walsh_bits;
};

// A CTA rotates `count` values in shared memory, as consecutive vectors of the rotation's size.
// Returns where the result is: `x`, or the `count` floats after it. It starts and ends with a
// barrier.
QUAROT_DEVICE float* RotateInSharedMemory(const Rotation& rotation, int count, float* x) {
  SyncBlock();
  if (rotation.size == 0) return x;
  const int inner = rotation.size / rotation.order, walsh_order = inner / rotation.stride;
  for (int distance = rotation.stride; distance < inner; distance *= 2) {
    for (int i = GetThread(); i < count / 2; i += GetThreadCount()) {
      float* pair = x + (2 * i - i % distance);
      const float low = pair[0], high = pair[distance];
      pair[0] = low + high, pair[distance] = low - high;
    }
    SyncBlock();
  }
  const float normalizer = 1 / sqrtf(static_cast<float>(walsh_order));
  for (int i = GetThread(); i < count; i += GetThreadCount()) {
    const int row = i % rotation.size / inner;
    float sum = 0;
    for (int j = 0; j < rotation.order; ++j)
      sum = fmaf(rotation.factor[row * rotation.order + j], x[i + (j - row) * inner], sum);
    x[rotation.order > 1 ? count + i : i] = sum * normalizer;
  }
  SyncBlock();
  return rotation.order > 1 ? x + count : x;
}

// The shared memory for BlockReduce, and then for RotateInSharedMemory at GetSharedValues.
constexpr int64_t GetRotationSharedBytes(const Rotation& rotation, int64_t count) {
  return kReduceBytes + 4 * count * (rotation.order > 1 ? 2 : 1);
}

QUAROT_DEVICE float* GetSharedValues() {
  return reinterpret_cast<float*>(GetSharedMemory() + kReduceBytes);
}

}  // namespace quarot::cuda
