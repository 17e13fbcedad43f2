#pragma once

#include "engine/quantize/hessian.h"
#include "engine/quantize/packed_matrix.h"

namespace quarot {

// GPTQ: rounds one column after another, and moves the columns still to come so that they make up
// for the error in the linear's output. With empty feedback it rounds to nearest.
absl::StatusOr<PackedMatrix> RoundWithGptq(const FloatMatrix& weights, Grid grid,
                                           const Feedback& feedback, Algebra& algebra);

}  // namespace quarot
