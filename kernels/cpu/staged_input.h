#pragma once

#include "kernels/operands.h"

namespace quarot {

// A linear goes along its depth in chunks of this many columns.
inline constexpr int kChunkColumns = 128;

// Codes that were taken out of a quad, since a narrow sum might have overflowed with them.
struct Spill {
  uint32_t row;
  uint32_t quad;  // its number in the segment
  int32_t codes;  // with 0 for those that stayed
};

// Of one segment of a row.
struct RowFacts {
  float scale;
  int32_t offset;  // the sum of its codes times the weights' CodeOffset, or 0 if there are groups
};

// Some rows of a linear's integer input, in the order in which the kernel reads them.
struct StagedInput {
  int rows = 0;
  int depth = 0;
  std::byte* data = nullptr;

  constexpr int64_t code_bytes() const { return rows * RoundUp<int64_t>(depth, kChunkColumns); }

  // Most of it is room for spills, and is never touched.
  constexpr int64_t segment_bytes() const {
    const size_t row_bytes =
        sizeof(RowFacts) + sizeof(int32_t) * (depth / kBlockColumns) + sizeof(Spill) * (depth / 4);
    return RoundUp(code_bytes() + rows * static_cast<int64_t>(row_bytes) + 4, kLineBytes);
  }

  // The rest are of the first segment.
  constexpr StagedInput From(int segment) const {
    return {rows, depth, data + segment * segment_bytes()};
  }

  // [rows][kChunkColumns], from `column` of its chunk on.
  QUAROT_SHARED int8_t* Codes(int64_t column) const {
    const int64_t within = column & (kChunkColumns - 1);
    return reinterpret_cast<int8_t*>(data) + (column - within) * rows + within;
  }

  // [rows]
  QUAROT_SHARED RowFacts* facts() const { return reinterpret_cast<RowFacts*>(data + code_bytes()); }

  // [rows], only with groups: the offset of the codes from `column` to the end of its group or
  // chunk.
  QUAROT_SHARED int32_t* Offsets(int64_t column) const {
    return reinterpret_cast<int32_t*>(facts() + rows) + column / kBlockColumns * rows;
  }

  QUAROT_SHARED int32_t& spill_count() const { return *Offsets(depth); }
  QUAROT_SHARED Spill* spills() const { return reinterpret_cast<Spill*>(&spill_count() + 1); }
};

}  // namespace quarot
