#pragma once

// The kernels in this folder are written once, on the compiler's vector types. Each instruction
// set has one source file, which defines QUAROT_LANES, includes this header, defines the few
// primitives that it declares, and includes kernels.h.
//
// Nothing here may have external linkage, or the linker could hand a function compiled for one
// instruction set to the rest of the program.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "kernels/layout.h"

#define QUAROT_INLINE [[gnu::always_inline]] static inline
#define QUAROT_LAMBDA __attribute__((always_inline))

namespace quarot {

constexpr int kLanes = QUAROT_LANES;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

QUAROT_INLINE Floats MulAdd(Floats a, Floats b, Floats c);

// Both give b if either is NaN.
QUAROT_INLINE Floats Max(Floats a, Floats b);
QUAROT_INLINE Floats Min(Floats a, Floats b);

// To nearest, ties to even.
QUAROT_INLINE Ints Round(Floats x);

QUAROT_INLINE Floats LoadHalves(const void* in);

// To nearest, ties to even. No value may be above the largest half.
QUAROT_INLINE void StoreHalves(Floats x, void* out);

// Sign-extends.
QUAROT_INLINE Ints LoadBytes(const void* in);

// Stores the low byte of each lane.
QUAROT_INLINE void StoreBytes(Ints x, void* out);

// Vectors across a block's columns, or a page's tokens.
constexpr int kBlockVectors = kBlockColumns / kLanes;

// Stores a block of values that each fit a signed byte.
QUAROT_INLINE void StoreBlock(const Ints (&x)[kBlockVectors], int8_t* out);

// In each lane, adds the four products of w's unsigned bytes and x's signed ones to `partial`.
// Where kNarrowDot is set, a partial sum is two 16-bit halves, which the caller keeps from
// overflowing. Widen gives its value.
QUAROT_INLINE Ints DotStep(Ints partial, Ints w, Ints x);
QUAROT_INLINE Ints Widen(Ints partial);

// Has a sum computed here. Otherwise the compiler puts off additions, and runs out of registers.
QUAROT_INLINE void Settle([[maybe_unused]] Ints& sum) {
#if QUAROT_LANES == 8
  asm("" : "+x"(sum));
#endif
}

QUAROT_INLINE int Least(int a, int b) { return a < b ? a : b; }

template <typename T>
QUAROT_INLINE T LoadAs(const void* in) {
  T value;
  std::memcpy(&value, in, sizeof value);
  return value;
}

QUAROT_INLINE Floats Load(const float* in) { return LoadAs<Floats>(in); }
QUAROT_INLINE void Store(Floats x, float* out) { std::memcpy(out, &x, sizeof x); }
QUAROT_INLINE Floats Splat(float x) { return x - Floats{}; }
QUAROT_INLINE Floats ToFloats(Ints x) { return __builtin_convertvector(x, Floats); }
QUAROT_INLINE Floats Abs(Floats x) { return Floats(Ints(x) & 0x7fffffff); }
QUAROT_INLINE Floats Clamp(Floats x, float low, float high) {
  return Min(Max(x, Splat(low)), Splat(high));
}

// Into the second cache.
QUAROT_INLINE void Prefetch(const void* first, int64_t bytes) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < bytes; i += kLineBytes) {
    __builtin_prefetch(static_cast<const std::byte*>(first) + i, 0, 2);
  }
}

template <int... Lane>
QUAROT_INLINE Ints LaneNumbers(std::integer_sequence<int, Lane...> /*lanes*/) {
  return Ints{Lane...};
}
QUAROT_INLINE Ints LaneNumbers() { return LaneNumbers(std::make_integer_sequence<int, kLanes>()); }

template <int Distance, int... Lane>
QUAROT_INLINE Floats Partner(Floats x, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(x, x, (Lane ^ Distance)...);
}

// Lane i gets lane i ^ Distance.
template <int Distance>
QUAROT_INLINE Floats Partner(Floats x) {
  return Partner<Distance>(x, std::make_integer_sequence<int, kLanes>());
}

template <int Distance = kLanes / 2>
QUAROT_INLINE float SumOfLanes(Floats x) {
  if constexpr (Distance == 0) {
    return x[0];
  } else {
    return SumOfLanes<Distance / 2>(x + Partner<Distance>(x));
  }
}

template <int Distance = kLanes / 2>
QUAROT_INLINE float MaxOfLanes(Floats x) {
  if constexpr (Distance == 0) {
    return x[0];
  } else {
    return MaxOfLanes<Distance / 2>(Max(x, Partner<Distance>(x)));
  }
}

constexpr float kLog2E = 1.44269504F;

// 2^x for x up to 127, good to about 2e-7, or to 1e-4 if `Rough`. From -64 down it is 0, so that
// products with it do not become subnormal, which is slow.
template <bool Rough = false>
QUAROT_INLINE Floats Exp2(Floats x) {
  const Floats whole = x + 0x1.8p23F;  // The integer is now at the bottom of the mantissa.
  const Floats f = x - (whole - 0x1.8p23F);
  Floats power;  // (2^f - 1) / f, by the polynomial with the least worst error
  if constexpr (Rough) {
    power = MulAdd(MulAdd(Splat(0.0550087441F), f, Splat(0.242211129F)), f, Splat(0.693282966F));
  } else {
    power =
        MulAdd(MulAdd(Splat(0.00132647352F), f, Splat(0.00967151753F)), f, Splat(0.0555073377F));
    power = MulAdd(MulAdd(power, f, Splat(0.24022242F)), f, Splat(0.693146978F));
  }
  return Floats((Words(MulAdd(power, f, Splat(1))) + (Words(whole) << 23)) & Words(x > -64));
}

template <int N>
struct Constant {
  static constexpr int kValue = N;
};

// Calls visit(Constant<bits>()), for the widths that a cache may have.
template <typename Visit>
QUAROT_INLINE void WithBits(int bits, const Visit& visit) {
  if (bits == 4) return visit(Constant<4>());
  if (bits == 6) return visit(Constant<6>());
  if (bits == 8) return visit(Constant<8>());
  visit(Constant<16>());
}

// The same, for the widths of integer weights.
template <typename Visit>
QUAROT_INLINE void WithCodeBits(int bits, const Visit& visit) {
  if (bits == 2) return visit(Constant<2>());
  if (bits == 3) return visit(Constant<3>());
  if (bits == 4) return visit(Constant<4>());
  if (bits == 5) return visit(Constant<5>());
  if (bits == 6) return visit(Constant<6>());
  visit(Constant<8>());
}

// Covers `rows` with calls of visit(Constant<size>(), first row), where no size is above Most.
template <int Most, typename Visit>
QUAROT_INLINE void ForRowGroups(int rows, const Visit& visit, int first = 0) {
  for (; rows - first >= Most; first += Most) visit(Constant<Most>(), first);
  if constexpr (Most > 1) ForRowGroups<(Most > 4 ? 4 : Most - 1)>(rows, visit, first);
}

}  // namespace quarot
