#pragma once

#include <vector>

#include "engine/checkpoint/shape.h"
#include "engine/runtime/kernel_checks.h"

namespace quarot {

// The widths that a scheme's matrices may have.
std::vector<int> ListWeightWidths(const Scheme& scheme, bool is_table);

// Checks each operation that a model of this shape and scheme runs, at its own widths, with few
// rows and tokens. `wire_bits` is 0 for a lone rank.
std::vector<KernelCheck> RunKernelChecks(Device& device, const Shape& shape, const Scheme& scheme,
                                         int wire_bits);

// An error that names the first of those checks to fail.
absl::Status CheckAgainstReference(Device& device, const Shape& shape, const Scheme& scheme,
                                   int wire_bits);

}  // namespace quarot
