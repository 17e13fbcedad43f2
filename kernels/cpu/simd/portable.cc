// For any processor: 128-bit vectors and no intrinsics.

#define QUAROT_LANES 4
#include "kernels/cpu/simd/vector.h"

namespace quarot {

constexpr bool kNarrowDot = true;
constexpr int kIntegerRows = 2;
constexpr int kFloatRows = 2;

using Shorts = int16_t __attribute__((vector_size(16)));
using UnsignedShorts = uint16_t __attribute__((vector_size(16)));
using FourHalves = uint16_t __attribute__((vector_size(8)));
using FourBytes = int8_t __attribute__((vector_size(4)));

QUAROT_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return a * b + c; }
QUAROT_INLINE Floats Max(Floats a, Floats b) { return a > b ? a : b; }
QUAROT_INLINE Floats Min(Floats a, Floats b) { return a < b ? a : b; }

// The kernels round nothing above 2^22, so adding 1.5 * 2^23 leaves the integer in the mantissa.
QUAROT_INLINE Ints Round(Floats x) { return Ints(x + 0x1.8p23F) - 0x4b400000; }

QUAROT_INLINE Floats LoadHalves(const void* in) {
  const Words halves = __builtin_convertvector(LoadAs<FourHalves>(in), Words);
  return Floats((halves & 0x7fff) << 13 | (halves & 0x8000) << 16) * 0x1p112F;
}

QUAROT_INLINE void StoreHalves(Floats x, void* out) {
  const FourHalves halves = {FloatToHalf(x[0]), FloatToHalf(x[1]), FloatToHalf(x[2]),
                             FloatToHalf(x[3])};
  std::memcpy(out, &halves, sizeof halves);
}

QUAROT_INLINE Ints LoadBytes(const void* in) {
  return __builtin_convertvector(LoadAs<FourBytes>(in), Ints);
}

QUAROT_INLINE void StoreBytes(Ints x, void* out) {
  const FourBytes bytes = __builtin_convertvector(x, FourBytes);
  std::memcpy(out, &bytes, kLanes);
}

QUAROT_INLINE void StoreBlock(const Ints (&x)[kBlockVectors], int8_t* out) {
  QUAROT_UNROLL
  for (int64_t i = 0; i < kBlockVectors; ++i) StoreBytes(x[i], out + i * kLanes);
}

QUAROT_INLINE Ints DotStep(Ints partial, Ints w, Ints x) {
  const Shorts even = (Shorts(w) & 0xff) * (Shorts(UnsignedShorts(x) << 8) >> 8);
  const Shorts odd = Shorts(UnsignedShorts(w) >> 8) * (Shorts(x) >> 8);
  return Ints(Shorts(partial) + even + odd);
}

QUAROT_INLINE Ints Widen(Ints partial) {
  return (Ints(Words(partial) << 16) >> 16) + (partial >> 16);
}

}  // namespace quarot

#include "kernels/cpu/simd/kernels.h"

namespace quarot {
extern const KernelTable kPortableKernels = MakeKernelTable("portable");
}
