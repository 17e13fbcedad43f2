#pragma once

#include <span>

#include "kernels/cpu/kernel_table.h"
#include "kernels/sampling.h"

namespace quarot {

// One row of Device::Sample.
DrawResult SampleRow(const KernelTable& kernels, const LogitRows& logits, int row, const Draw& draw,
                     const SamplerState& state);

// log(sum(exp(logits))), for a row padded with kImpossible to a multiple of 16. `weights` is as
// long, and gets exp(logits - their largest).
double LogSumExp(const KernelTable& kernels, std::span<const float> logits, float* weights);

// The first of the largest.
int32_t MostLikely(const KernelTable& kernels, std::span<const float> logits);

}  // namespace quarot
