#pragma once

#include <span>
#include <vector>

#include "engine/quantize/fresh_pages.h"
#include "engine/quantize/matrix_ops.h"

namespace quarot {

// What weights are rounded to.
struct Grid {
  int bits = 0;
  int group = 0;         // as in Matrix::At
  float coarseness = 1;  // the steps, as a multiple of those with the least squared error
};

// Calls visit(first column, count) for each run of a row's columns that shares a scale.
template <typename Visit>
void ForEachGroup(const Matrix& format, const Visit& visit) {
  if (format.group == 0) return visit(0, format.segments * format.depth);
  for (int segment = 0; segment < format.segments; ++segment) {
    for (int first = 0; first < format.depth; first += format.group) {
      visit(segment * format.depth + first, std::min(format.group, format.depth - first));
    }
  }
}

constexpr int64_t CountScalesPerRow(const Matrix& format) {
  return format.group == 0 ? 1 : int64_t{format.segments} * format.groups();
}

// Before packing.
constexpr int64_t GetBytesPerCode(int bits) { return bits == kFloatBits ? 2 : 1; }

// A Matrix that owns its memory, on the host.
class PackedMatrix {
 public:
  // Takes the sizes and bias of `source`, and searches the scales. SetRow gives the codes.
  static absl::StatusOr<PackedMatrix> Create(const FloatMatrix& source, Grid grid, MatrixOps& ops);

  // What a level of 1 stands for. `column` counts through all segments.
  float ScaleAt(int row, int column) const;

  // `codes` are as PutRow takes them. Threads may set different rows at once.
  void SetRow(int row, const void* codes);

  Matrix view() const;

 private:
  float SetGroupScales(int row, std::span<const float> best_scales);
  int64_t GroupAt(int row, int column) const;

  Matrix dimensions_;
  LargeVector<std::byte> codes_;
  std::vector<uint8_t> group_scales_;
  std::vector<float> scales_;
  std::vector<float> bias_;
};

absl::StatusOr<PackedMatrix> RoundToNearest(const FloatMatrix& source, Grid grid, MatrixOps& ops);

}  // namespace quarot
