#pragma once

// The search for a weight scale, which the CPU and the GPU share.

#include "kernels/layout.h"

namespace quarot {

// The scale at which `bits`-bit rounding loses least, for weights up to `max_magnitude`.
// compute_loss(scale) returns their squared rounding error.
template <typename ComputeLoss>
QUAROT_SHARED float SearchWeightScale(float max_magnitude, int bits,
                                      const ComputeLoss& compute_loss) {
  if (max_magnitude < 0x1p-100F) return 0;
  if (bits == kFloatBits) {
    // A power of two, so that bf16 and fp16 weights are kept exactly.
    return BitCast<float>(BitCast<uint32_t>(max_magnitude) & 0x7f800000) * 0x1p-14F;
  }
  const int max_level = ((1 << bits) - 1) * CodeStep(bits) - CodeOffset(bits);
  float best_scale = max_magnitude / static_cast<float>(max_level);
  float min_loss = compute_loss(best_scale);
  const auto try_scale = [&](float scale) {
    const float loss = compute_loss(scale);
    if (!(loss < min_loss)) return false;
    min_loss = loss;
    best_scale = scale;
    return true;
  };
  // The loss is convex but for noise: decrease the scale until two steps in a row fail to lower
  // it, then bisect.
  float step = bits <= 4 ? 0.08F : 0.04F;
  float scale = best_scale;
  for (int failure_count = 0; failure_count < 2;) {
    scale *= 1 - step;
    failure_count = try_scale(scale) ? 0 : failure_count + 1;
  }
  for (int refinement = 0; refinement < 2; ++refinement) {
    step /= 2;
    if (!try_scale(best_scale * (1 - step))) try_scale(best_scale * (1 + step));
  }
  return best_scale;
}

}  // namespace quarot
