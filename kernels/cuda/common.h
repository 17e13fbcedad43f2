#pragma once

// What several kernels use: thread indices, reductions in a fixed order, and vector accesses.

#include <cmath>

#include "kernels/cuda/ptx.h"
#include "kernels/operands.h"

namespace quarot::cuda {

constexpr int kWarpSize = 32;
constexpr float kLog2E = 1.44269504F;

QUAROT_DEVICE int GetThread() { return static_cast<int>(threadIdx.x); }
QUAROT_DEVICE int GetThreadCount() { return static_cast<int>(blockDim.x); }
QUAROT_DEVICE int GetLane() { return static_cast<int>(threadIdx.x % kWarpSize); }
QUAROT_DEVICE int GetWarp() { return static_cast<int>(threadIdx.x / kWarpSize); }

// The start of a kernel that has nothing to do before its inputs are ready. The trigger comes
// first, so that the next GEMM can load weights during this kernel.
QUAROT_DEVICE void StartKernel() {
  LaunchDependents();
  GridDependencySync();
}

template <typename T>
QUAROT_DEVICE T& At(void* address) {
  return *static_cast<T*>(address);
}
template <typename T>
QUAROT_DEVICE const T& At(const void* address) {
  return *static_cast<const T*>(address);
}

// The value of lane (own ^ lane_mask).
template <typename T>
QUAROT_DEVICE T ShuffleXor(T value, int lane_mask) {
  if constexpr (sizeof(T) == 4) {
    return BitCast<T>(ShuffleWordXor(BitCast<uint32_t>(value), lane_mask));
  } else {
    const auto words = BitCast<uint2>(value);
    const uint32_t low = ShuffleWordXor(words.x, lane_mask);
    return BitCast<T>(uint2{low, ShuffleWordXor(words.y, lane_mask)});
  }
}

template <typename T>
QUAROT_DEVICE T Shuffle(T value, int source_lane) {
  return BitCast<T>(ShuffleWord(BitCast<uint32_t>(value), source_lane));
}

struct SumOp {
  template <typename T>
  QUAROT_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct MaxOp {
  QUAROT_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  QUAROT_DEVICE uint64_t operator()(uint64_t a, uint64_t b) const { return a > b ? a : b; }
};

// Over each group of LaneCount adjacent lanes. All of them get the result.
template <int LaneCount = kWarpSize, typename T, typename Combine>
QUAROT_DEVICE T WarpReduce(T value, Combine combine) {
  QUAROT_UNROLL
  for (int lane_mask = LaneCount / 2; lane_mask > 0; lane_mask /= 2)
    value = combine(value, ShuffleXor(value, lane_mask));
  return value;
}

// A kernel that calls BlockReduce leaves it this much at the start of shared memory.
constexpr int kReduceBytes = 8 * kWarpSize;

// T{} must be the identity of `combine`.
template <typename T, typename Combine>
QUAROT_DEVICE T BlockReduce(T value, Combine combine) {
  T* warp_values = reinterpret_cast<T*>(GetSharedMemory());
  value = WarpReduce(value, combine);
  if (GetLane() == 0) warp_values[GetWarp()] = value;
  SyncBlock();
  value = GetLane() < GetThreadCount() / kWarpSize ? warp_values[GetLane()] : T{};
  SyncBlock();
  return WarpReduce(value, combine);
}

template <int Count>
QUAROT_DEVICE float GetAbsMax(const float (&x)[Count]) {
  float maximum = 0;
  QUAROT_UNROLL
  for (int i = 0; i < Count; ++i) maximum = fmaxf(maximum, fabsf(x[i]));
  return maximum;
}

QUAROT_DEVICE float Clamp(float x, float low, float high) { return fminf(fmaxf(x, low), high); }

// Adding a number below 2^22 to this rounds it to nearest, and leaves the integer in the low bits.
constexpr float kIntegerBias = 0x1.8p23F;

// The bytes round(x[i] * multiplier), which must be in range, with no conversion instruction.
QUAROT_DEVICE uint32_t QuantizeFour(const float* x, float multiplier) {
  const auto round = [&](int i) { return BitCast<uint32_t>(fmaf(x[i], multiplier, kIntegerBias)); };
  return PermuteBytes(PermuteBytes(round(0), round(1), 0x40),
                      PermuteBytes(round(2), round(3), 0x40), 0x5410);
}

QUAROT_DEVICE float ApplySwiGlu(float gate, float up) {
  return gate * Reciprocal(1 + Exp2(gate * -kLog2E)) * up;
}

template <int Count>
struct alignas(Count % 4 == 0 ? 16 : 4 * Count) Words {
  uint32_t word[Count];
};

// Loads Count values from index `first`, a multiple of Count. Count is 4 or a multiple of 8.
template <int Count>
QUAROT_DEVICE void LoadFloats(const FloatTensor& tensor, int64_t first, float* x) {
  if (tensor.type == DataType::kFloat32) {
    const auto words = At<Words<Count>>(tensor.floats() + first);
    QUAROT_UNROLL
    for (int i = 0; i < Count; ++i) x[i] = BitCast<float>(words.word[i]);
    return;
  }
  const auto pairs = At<Words<Count / 2>>(static_cast<const uint16_t*>(tensor.data) + first);
  if (tensor.type == DataType::kFloat16) {
    QUAROT_UNROLL
    for (int i = 0; i < Count; ++i) x[i] = UnpackHalf(pairs.word[i / 2], i % 2);
  } else {
    QUAROT_UNROLL
    for (int i = 0; i < Count; ++i)
      x[i] = BitCast<float>(i % 2 == 0 ? pairs.word[i / 2] << 16 : pairs.word[i / 2] & 0xffff0000);
  }
}

// The same for a store. Count may also be 2.
template <int Count>
QUAROT_DEVICE void StoreFloats(const FloatTensor& tensor, int64_t first, const float* x) {
  if (tensor.type == DataType::kFloat32) {
    Words<Count> words;
    QUAROT_UNROLL
    for (int i = 0; i < Count; ++i) words.word[i] = BitCast<uint32_t>(x[i]);
    At<Words<Count>>(tensor.floats() + first) = words;
    return;
  }
  Words<Count / 2> pairs;
  QUAROT_UNROLL
  for (int i = 0; i < Count / 2; ++i) {
    pairs.word[i] = tensor.type == DataType::kFloat16 ? PackHalves(x[2 * i], x[2 * i + 1])
                                                      : PackBfloats(x[2 * i], x[2 * i + 1]);
  }
  At<Words<Count / 2>>(static_cast<uint16_t*>(tensor.data) + first) = pairs;
}

}  // namespace quarot::cuda
