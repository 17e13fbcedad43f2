#include <immintrin.h>

#define QUAROT_LANES 16
#include "kernels/cpu/simd/vector.h"

namespace quarot {

constexpr bool kNarrowDot = false;
constexpr int kIntegerRows = 8;
constexpr int kFloatRows = 12;

QUAROT_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
QUAROT_INLINE Floats Max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
QUAROT_INLINE Floats Min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
QUAROT_INLINE Ints Round(Floats x) { return Ints(_mm512_cvtps_epi32(x)); }
QUAROT_INLINE Floats LoadHalves(const void* in) { return _mm512_cvtph_ps(LoadAs<__m256i>(in)); }
QUAROT_INLINE void StoreHalves(Floats x, void* out) {
  const __m256i halves = _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
  std::memcpy(out, &halves, sizeof halves);
}
QUAROT_INLINE Ints LoadBytes(const void* in) {
  return Ints(_mm512_cvtepi8_epi32(LoadAs<__m128i>(in)));
}
QUAROT_INLINE void StoreBytes(Ints x, void* out) {
  const __m128i bytes = _mm512_cvtepi32_epi8(__m512i(x));
  std::memcpy(out, &bytes, kLanes);
}

QUAROT_INLINE void StoreBlock(const Ints (&x)[kBlockVectors], int8_t* out) {
  QUAROT_UNROLL
  for (int64_t i = 0; i < kBlockVectors; ++i) StoreBytes(x[i], out + i * kLanes);
}

QUAROT_INLINE Ints DotStep(Ints partial, Ints w, Ints x) {
  return Ints(_mm512_dpbusd_epi32(__m512i(partial), __m512i(w), __m512i(x)));
}

QUAROT_INLINE Ints Widen(Ints partial) { return partial; }

}  // namespace quarot

#include "kernels/cpu/simd/kernels.h"

namespace quarot {
extern const KernelTable kAvx512Kernels = MakeKernelTable("avx512-vnni");
}
