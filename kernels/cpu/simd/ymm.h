#pragma once

// The primitives that the two 256-bit instruction sets share.

#include <immintrin.h>

#define QUAROT_LANES 8
#include "kernels/cpu/simd/vector.h"

namespace quarot {

constexpr int kIntegerRows = 4;
constexpr int kFloatRows = 6;

QUAROT_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
QUAROT_INLINE Floats Max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
QUAROT_INLINE Floats Min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
QUAROT_INLINE Ints Round(Floats x) { return Ints(_mm256_cvtps_epi32(x)); }
QUAROT_INLINE Floats LoadHalves(const void* in) { return _mm256_cvtph_ps(LoadAs<__m128i>(in)); }
QUAROT_INLINE void StoreHalves(Floats x, void* out) {
  const __m128i halves = _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
  std::memcpy(out, &halves, sizeof halves);
}
QUAROT_INLINE Ints LoadBytes(const void* in) {
  return Ints(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(LoadAs<int64_t>(in))));
}

QUAROT_INLINE void StoreBytes(Ints x, void* out) {
  const __m256i low = _mm256_shuffle_epi8(__m256i(x), _mm256_set1_epi32(0x0c080400));
  const __m128i both =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
  std::memcpy(out, &both, kLanes);
}

QUAROT_INLINE void StoreBlock(const Ints (&x)[kBlockVectors], int8_t* out) {
  const __m256i quads = _mm256_packs_epi16(_mm256_packs_epi32(__m256i(x[0]), __m256i(x[1])),
                                           _mm256_packs_epi32(__m256i(x[2]), __m256i(x[3])));
  const Ints ordered = __builtin_shufflevector(Ints(quads), Ints(quads), 0, 4, 1, 5, 2, 6, 3, 7);
  std::memcpy(out, &ordered, sizeof ordered);
}

}  // namespace quarot
