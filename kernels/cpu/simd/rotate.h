#pragma once

#include "kernels/cpu/simd/vector.h"
#include "kernels/operands.h"

namespace quarot {

template <int Distance = 1>
QUAROT_INLINE Floats WalshOfLanes(Floats x) {
  if constexpr (Distance == kLanes) {
    return x;
  } else {
    const Floats sign = (LaneNumbers() & Distance) == 0 ? Splat(1) : Splat(-1);
    return WalshOfLanes<2 * Distance>(MulAdd(x, sign, Partner<Distance>(x)));
  }
}

// Walsh-Hadamard transforms of `Radix` values that lie `distance` apart, each read through `read`.
template <int Radix, typename Read>
QUAROT_INLINE void Butterflies(float* x, int64_t size, int64_t distance, const Read& read) {
  for (float* group = x; group < x + size; group += Radix * distance) {
    for (float* p = group; p < group + distance; p += kLanes) {
      Floats v[Radix];
      QUAROT_UNROLL
      for (int i = 0; i < Radix; ++i) v[i] = read(Load(p + i * distance));
      QUAROT_UNROLL
      for (int i = 0; i < Radix * __builtin_ctz(Radix); ++i) {
        const int low = i % Radix, high = low | 1 << i / Radix;
        if (low == high) continue;
        const Floats difference = v[low] - v[high];
        v[low] += v[high];
        v[high] = difference;
      }
      QUAROT_UNROLL
      for (int i = 0; i < Radix; ++i) Store(v[i], p + i * distance);
    }
  }
}

// Up to three of the stages that pair values from `distance` up to `end` apart.
template <typename Read>
QUAROT_INLINE void WalshPass(float* x, int64_t size, int64_t distance, int64_t end,
                             const Read& read) {
  if (8 * distance <= end) return Butterflies<8>(x, size, distance, read);
  if (4 * distance == end) return Butterflies<4>(x, size, distance, read);
  if (2 * distance == end) return Butterflies<2>(x, size, distance, read);
  Butterflies<1>(x, size, distance, read);
}

// Multiplies x[order, inner] by the factor, a line of columns at a time.
static void ApplyFactor(const Rotation& rotation, bool inverse, int64_t inner, float* x,
                        float* scratch) {
  constexpr int kLine = kLineBytes / 4, kVectors = kLine / kLanes;
  const int64_t order = rotation.order;
  const int64_t down = inverse ? 1 : order;
  const int64_t across = inverse ? order : 1;
  const float* factor = rotation.factor;
  for (float* column = x; column < x + inner; column += kLine) {
    for (int64_t j = 0; j < order; ++j) {
      QUAROT_UNROLL
      for (int i = 0; i < kLine; i += kLanes) {
        Store(Load(column + j * inner + i), scratch + j * kLine + i);
      }
    }
    const auto run = [&]<int Rows>(Constant<Rows>, int first) QUAROT_LAMBDA {
      Floats sums[Rows][kVectors] = {};
      for (int64_t j = 0; j < order; ++j) {
        QUAROT_UNROLL
        for (int i = 0; i < Rows * kVectors; ++i) {
          const int64_t r = i / kVectors, v = i % kVectors;
          sums[r][v] = MulAdd(Splat(factor[(first + r) * down + j * across]),
                              Load(scratch + j * kLine + v * kLanes), sums[r][v]);
        }
      }
      QUAROT_UNROLL
      for (int i = 0; i < Rows * kVectors; ++i) {
        const int64_t r = i / kVectors, v = i % kVectors;
        Store(sums[r][v], column + (first + r) * inner + v * kLanes);
      }
    };
    ForRowGroups<kFloatRows>(static_cast<int>(order), run);
  }
}

static void Rotate(const Rotation& rotation, bool inverse, float* x, float* scratch) {
  if (rotation.size == 0) return;
  const int64_t size = rotation.size;
  const int64_t inner = rotation.size / rotation.order;
  const int walsh = static_cast<int>(inner) / rotation.stride;
  const float norm =
      (rotation.order == 1 ? rotation.factor[0] : 1) / __builtin_sqrtf(static_cast<float>(walsh));
  int64_t distance = rotation.stride == 1 ? kLanes : rotation.stride;
  if (rotation.stride == 1) {
    WalshPass(x, size, kLanes, inner, [norm](Floats v) { return WalshOfLanes(v * norm); });
  } else {
    WalshPass(x, size, distance, inner, [norm](Floats v) { return v * norm; });
  }
  while ((distance *= 8) < inner) WalshPass(x, size, distance, inner, [](Floats v) { return v; });
  if (rotation.order > 1) ApplyFactor(rotation, inverse, inner, x, scratch);
}

}  // namespace quarot
