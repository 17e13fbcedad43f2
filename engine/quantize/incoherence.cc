#include "engine/quantize/incoherence.h"

#include <cmath>
#include <numeric>

namespace quarot {

absl::StatusOr<std::pair<float, float>> MeasureIncoherence(const FloatMatrix& matrix, size_t size,
                                                           MatrixOps& ops) {
  ASSIGN_OR_RETURN(const RowSquares squares, ops.ComputeRowSquares(matrix));
  const auto weights = static_cast<double>(size);
  const double mean = std::accumulate(squares.sums.begin(), squares.sums.end(), 0.0) / weights;
  if (mean == 0) return std::pair(0.0F, 0.0F);
  ASSIGN_OR_RETURN(const std::vector<int32_t> outliers,
                   ops.CountOutliers(matrix, squares, static_cast<float>(16 * mean)));
  return std::pair<float, float>(std::sqrt(std::ranges::max(squares.maxima) / mean),
                                 std::accumulate(outliers.begin(), outliers.end(), 0.0) / weights);
}

}  // namespace quarot
