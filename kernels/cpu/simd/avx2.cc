#include "kernels/cpu/simd/ymm.h"

namespace quarot {

constexpr bool kNarrowDot = true;

QUAROT_INLINE Ints DotStep(Ints partial, Ints w, Ints x) {
  const __m256i products = _mm256_maddubs_epi16(__m256i(w), __m256i(x));
  auto sum = Ints(_mm256_add_epi16(__m256i(partial), products));
  Settle(sum);
  return sum;
}

QUAROT_INLINE Ints Widen(Ints partial) {
  return Ints(_mm256_madd_epi16(__m256i(partial), _mm256_set1_epi16(1)));
}

}  // namespace quarot

#include "kernels/cpu/simd/kernels.h"

namespace quarot {
extern const KernelTable kAvx2Kernels = MakeKernelTable("avx2");
}
