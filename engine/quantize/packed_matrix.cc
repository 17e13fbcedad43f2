#include "engine/quantize/packed_matrix.h"

#include <cmath>

namespace quarot {

absl::StatusOr<PackedMatrix> PackedMatrix::Create(const FloatMatrix& source, Grid grid,
                                                  MatrixOps& ops) {
  PackedMatrix packed;
  const Matrix& format = packed.dimensions_ = source.dimensions().At(grid.bits, grid.group);
  ASSIGN_OR_RETURN(const std::vector<float> best_scales, ops.SearchScales(source, format));
  packed.codes_.resize(format.code_bytes());
  packed.group_scales_.resize(format.group_bytes());
  packed.scales_.resize(format.rows);
  packed.bias_ = source.bias;
  const int64_t scales_per_row = CountScalesPerRow(format);
  ForBlocks(ops.pool(), format.rows, kTileRows, [&](int first, int count) {
    for (int row = first; row < first + count; ++row) {
      const auto scales = std::span(best_scales).subspan(row * scales_per_row, scales_per_row);
      packed.scales_[row] =
          grid.coarseness * (format.group == 0 ? scales[0] : packed.SetGroupScales(row, scales));
    }
  });
  return packed;
}

// Returns the row's scale, of which each group's is a whole multiple.
float PackedMatrix::SetGroupScales(int row, std::span<const float> best_scales) {
  const float unit =
      std::ranges::max(best_scales) / static_cast<float>(TopGroupScale(dimensions_.bits));
  auto next = best_scales.begin();
  ForEachGroup(dimensions_, [&](int first, int /*count*/) {
    group_scales_[GroupAt(row, first)] = std::max(1L, std::lround(*next++ * InverseOrZero(unit)));
  });
  return unit;
}

int64_t PackedMatrix::GroupAt(int row, int column) const {
  const int depth = dimensions_.depth;
  return dimensions_.GroupsAt(column / depth, row / kTileRows, column % depth) + row % kTileRows;
}

float PackedMatrix::ScaleAt(int row, int column) const {
  if (dimensions_.group == 0) return scales_[row];
  return scales_[row] * static_cast<float>(group_scales_[GroupAt(row, column)]);
}

void PackedMatrix::SetRow(int row, const void* codes) {
  const Matrix matrix = view();
  const int64_t segment_bytes = matrix.depth * GetBytesPerCode(matrix.bits);
  for (int segment = 0; segment < matrix.segments; ++segment) {
    PutRow(matrix.bits, &codes_[matrix.Tile(segment, row / kTileRows) - matrix.codes],
           row % kTileRows, matrix.depth,
           static_cast<const std::byte*>(codes) + segment * segment_bytes);
  }
}

Matrix PackedMatrix::view() const {
  Matrix matrix = dimensions_;
  matrix.codes = codes_.data();
  matrix.scales = scales_.data();
  matrix.bias = DataOrNull(bias_);
  matrix.group_scales = DataOrNull(group_scales_);
  return matrix;
}

absl::StatusOr<PackedMatrix> RoundToNearest(const FloatMatrix& source, Grid grid, MatrixOps& ops) {
  ASSIGN_OR_RETURN(PackedMatrix packed, PackedMatrix::Create(source, grid, ops));
  RETURN_IF_ERROR(ops.RoundWeights(source, packed));
  ops.timer().EndStage(QuantizerStage::kRound);
  return packed;
}

}  // namespace quarot
