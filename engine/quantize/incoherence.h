#pragma once

#include <utility>

#include "engine/quantize/matrix_ops.h"

namespace quarot {

// The largest weight over their root mean square, and the share of them that are over 4 times that
// mean. Only `size` of the matrix's values are weights, and the rest are zeros.
absl::StatusOr<std::pair<float, float>> MeasureIncoherence(const FloatMatrix& matrix, size_t size,
                                                           MatrixOps& ops);

}  // namespace quarot
