#pragma once

// The host implementation of kernels/cuda/ptx.h, which documents each function. It comes first on
// the include path of the kernels that are built for the emulator.

#include <cuda_runtime.h>

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <tuple>

#include "kernels/cuda/gpu.h"
#include "kernels/layout.h"
#include "tests/support/emulator/emulator.h"

#define QUAROT_DEVICE inline
#define QUAROT_HAS_WGMMA 1
#define QUAROT_HAS_INT4_MMA 1

// NOLINTBEGIN(readability-identifier-naming)
#undef __launch_bounds__
#undef __grid_constant__
#define __launch_bounds__(...)
#define __grid_constant__
#define threadIdx (::quarot::emulator::current_thread->thread_index)
#define blockIdx (::quarot::emulator::current_thread->block_index)
#define blockDim (::quarot::emulator::current_thread->block_size)
#define gridDim (::quarot::emulator::current_thread->grid_size)
// NOLINTEND(readability-identifier-naming)

namespace quarot::emulator {

void WaitForCpAsyncGroups(int pending_count);

// The low 16 bits of `word`. Unlike HalfToFloat, it keeps infinities and NaN, and does no
// arithmetic on subnormal floats, which is slow.
[[gnu::always_inline]] inline float DecodeHalf(uint32_t word) {
  const auto bits = static_cast<int32_t>(word & 0x7fff);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(bits) * 0x1p-24F);
  const uint32_t normal = (bits << 13) + (bits >= 0x7c00 ? 224 << 23 : 112 << 23);
  return std::bit_cast<float>((bits < 0x400 ? subnormal : normal) | (word & 0x8000) << 16);
}

inline uint32_t EncodeHalf(float x, bool saturate) {
  if (std::isnan(x)) return 0x7fff;
  return FloatToHalf(x) + (!saturate && std::abs(x) >= 65520 ? 1 : 0);
}

inline uint32_t EncodeBfloat(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float FlushSubnormal(float x) {
  return std::abs(x) < std::numeric_limits<float>::min() ? std::copysign(0.0F, x) : x;
}

}  // namespace quarot::emulator

namespace quarot::cuda {

template <typename... Parameters, typename... Arguments>
cudaError_t LaunchKernel(const Gpu& gpu, void (*kernel)(Parameters...), const LaunchConfig& config,
                         const Arguments&... arguments) {
  if (config.grid.x == 0 || config.grid.y == 0) return cudaSuccess;
  if (config.shared_bytes > gpu.max_shared_bytes) return cudaErrorLaunchOutOfResources;
  if (config.cluster_size < 1 || config.cluster_size > (gpu.capability < 90 ? 1 : 8) ||
      config.grid.x % config.cluster_size != 0)
    return cudaErrorInvalidClusterSize;
  emulator::Enqueue(gpu.stream, [=, values = std::tuple<Parameters...>(arguments...)] {
    emulator::RunGrid(gpu, config, [&] { std::apply(kernel, values); });
  });
  return cudaSuccess;
}

void GridDependencySync();
inline void LaunchDependents() {}

inline std::byte* GetSharedMemory() { return emulator::current_thread->shared_memory; }
inline uint32_t GetSharedAddress(const void* pointer) {
  return emulator::kSharedBaseAddress +
         (static_cast<const std::byte*>(pointer) - GetSharedMemory());
}

void SyncBlock();
void SyncWarp();
bool VoteAny(bool predicate);
uint32_t ShuffleWord(uint32_t word, int source_lane);
inline uint32_t ShuffleWordXor(uint32_t word, int lane_mask) {
  return ShuffleWord(word, static_cast<int>(threadIdx.x) ^ lane_mask);
}

void StoreRelease(int* flag, int value);
void WaitUntilNonzero(const int* flag);
int AtomicIncrement(int* counter);

inline uint4 LoadFromL2(const void* global) { return *static_cast<const uint4*>(global); }
inline void PrefetchToL2(const void* global) {
  std::ignore = +*static_cast<const volatile char*>(global);
}

inline float Exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
inline float Reciprocal(float x) {
  return emulator::FlushSubnormal(1 / emulator::FlushSubnormal(x));
}
inline float2 SinCosPi(float x) {
  const double angle = std::numbers::pi * std::remainder(double{x}, 2.0);
  return {static_cast<float>(std::sin(angle)), static_cast<float>(std::cos(angle))};
}

// It saturates, and NaN gives 0.
inline int RoundToInt(float x) {
  if (std::abs(x) < 0x1p31F) return static_cast<int>(std::lrint(x));
  return x > 0 ? std::numeric_limits<int>::max() : x < 0 ? std::numeric_limits<int>::min() : 0;
}

inline int CountBits(uint32_t word) { return std::popcount(word); }

inline uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto select = [&](int i) {
    return static_cast<uint32_t>(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  };
  return select(0) | select(1) | select(2) | select(3);
}

inline int AddSignedBytes(uint32_t word, int sum) {
  for (int i = 0; i < 4; ++i) sum += static_cast<int8_t>(word >> 8 * i);
  return sum;
}

inline float UnpackHalf(uint32_t pair, int index) {
  return emulator::DecodeHalf(pair >> 16 * index);
}
inline uint32_t PackHalves(float low, float high) {
  return emulator::EncodeHalf(low, true) | emulator::EncodeHalf(high, true) << 16;
}
inline uint32_t PackBfloats(float low, float high) {
  return emulator::EncodeBfloat(low) | emulator::EncodeBfloat(high) << 16;
}
inline uint32_t MultiplyHalves(uint32_t a, uint32_t b) {
  const auto multiply = [&](int i) {
    return emulator::EncodeHalf(UnpackHalf(a, i) * UnpackHalf(b, i), false) << 16 * i;
  };
  return multiply(0) | multiply(1);
}

void CpAsync(void* shared, const void* global, bool valid = true);
void CpAsyncCommit();
template <int PendingCount>
void CpAsyncWait() {
  emulator::WaitForCpAsyncGroups(PendingCount);
}

void LdMatrixX4(const void* shared_row, uint32_t (&out)[4]);

void MmaS8S8(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void MmaS8U8(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void MmaS4S4(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void MmaF16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void MmaBf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

}  // namespace quarot::cuda
