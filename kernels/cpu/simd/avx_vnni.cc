#include "kernels/cpu/simd/ymm.h"

namespace quarot {

constexpr bool kNarrowDot = false;

QUAROT_INLINE Ints DotStep(Ints partial, Ints w, Ints x) {
  return Ints(_mm256_dpbusd_avx_epi32(__m256i(partial), __m256i(w), __m256i(x)));
}

QUAROT_INLINE Ints Widen(Ints partial) { return partial; }

}  // namespace quarot

#include "kernels/cpu/simd/kernels.h"

namespace quarot {
extern const KernelTable kAvxVnniKernels = MakeKernelTable("avx-vnni");
}
