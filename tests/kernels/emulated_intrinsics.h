#pragma once

// Included ahead of the VNNI kernels, so that their source can be tested on a processor with only
// AVX2. Each stand-in follows Intel's definition of the instruction, lane by lane.

#include <immintrin.h>

#include <cmath>
#include <cstdint>

#include "kernels/layout.h"

namespace quarot::emulated {

using Ints16 = int32_t __attribute__((vector_size(64)));
using Halves16 = uint16_t __attribute__((vector_size(32)));
using Bytes16 = int8_t __attribute__((vector_size(16)));

template <typename Vector, typename Lane>
static Vector ComputeLanes(Lane lane) {
  Vector result = {};
  for (int i = 0; i < 16; ++i) result[i] = lane(i);
  return result;
}

template <typename Vector>
[[gnu::noinline]] static Vector DotBytes(Vector sums, Vector a, Vector b) {
  for (size_t i = 0; i < sizeof(Vector); ++i) {
    reinterpret_cast<int32_t*>(&sums)[i / 4] +=
        reinterpret_cast<const uint8_t*>(&a)[i] * reinterpret_cast<const int8_t*>(&b)[i];
  }
  return sums;
}

}  // namespace quarot::emulated

// NOLINTBEGIN(readability-identifier-naming)
#define QUAROT_LANEWISE(type, lane) emulated::ComputeLanes<type>([&](int i) { return lane; })
#define _mm256_dpbusd_avx_epi32 emulated::DotBytes
#define _mm512_dpbusd_epi32 emulated::DotBytes
#define _mm512_fmadd_ps(a, b, c) QUAROT_LANEWISE(Floats, std::fma(a[i], b[i], c[i]))
#define _mm512_max_ps(a, b) QUAROT_LANEWISE(Floats, a[i] > b[i] ? a[i] : b[i])
#define _mm512_min_ps(a, b) QUAROT_LANEWISE(Floats, a[i] < b[i] ? a[i] : b[i])
#define _mm512_cvtps_epi32(a) QUAROT_LANEWISE(Ints, std::lrint(a[i]))
#define _mm512_cvtph_ps(a) QUAROT_LANEWISE(Floats, HalfToFloat(emulated::Halves16(a)[i]))
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(a, rounding) __m256i(QUAROT_LANEWISE(emulated::Halves16, FloatToHalf(a[i])))
#define _mm512_cvtepi8_epi32(a) QUAROT_LANEWISE(Ints, emulated::Bytes16(a)[i])
#define _mm512_cvtepi32_epi8(a) \
  __m128i(QUAROT_LANEWISE(emulated::Bytes16, static_cast<int8_t>(emulated::Ints16(a)[i])))
// NOLINTEND(readability-identifier-naming)
