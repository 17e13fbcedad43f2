#pragma once

#include "kernels/cuda/common.h"

namespace quarot::cuda {

constexpr float kMaxHalf = 65504;

// Symmetric rounding to `bits`, for values whose largest magnitude is `abs_max`.
struct SymmetricQuantizer {
  QUAROT_DEVICE SymmetricQuantizer(int bits, float clip, float abs_max)
      : top(TopCode(bits)), scale(abs_max * clip / top), inverse(InverseOrZero(scale)) {}

  // The code, as a float.
  QUAROT_DEVICE float Round(float x) const {
    return (Clamp(x * inverse, -top - 1, top) + kIntegerBias) - kIntegerBias;
  }

  float top, scale, inverse;
};

// Asymmetric rounding of a token's key or value, whose values lie from `low` to `high`. The stored
// scale is `scale_multiplier`, a power of two, times the true one, and at most `max_scale`.
struct KvQuantizer {
  QUAROT_DEVICE KvQuantizer(int bits, float low, float high, float scale_multiplier = 1,
                            float max_scale = kMaxHalf)
      : range(CacheRange::Covering(bits, low, high)),
        top(static_cast<float>((1 << bits) - 1)),
        minimum(HalfToFloat(range.minimum)) {
    const float scale = fminf(HalfToFloat(range.scale) * scale_multiplier, max_scale);
    range.scale = FloatToHalf(scale);
    inverse = InverseOrZero(scale / scale_multiplier);
  }

  // The codes of four values, one in each byte.
  QUAROT_DEVICE uint32_t RoundFour(const float* x) const {
    float codes[4];
    QUAROT_UNROLL
    for (int i = 0; i < 4; ++i) codes[i] = Clamp((x[i] - minimum) * inverse, 0, top);
    return QuantizeFour(codes, 1);
  }

  CacheRange range;
  float top, minimum, inverse;
};

}  // namespace quarot::cuda
