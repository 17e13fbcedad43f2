#pragma once

// Fills a StagedInput.

#include "kernels/cpu/simd/spill.h"

namespace quarot {

// A piece of the depth ends with its chunk or its group.
QUAROT_INLINE int PieceEnd(const Matrix& w, int column) {
  const int end = Least(w.depth, (column | (kChunkColumns - 1)) + 1);
  return w.group == 0 ? end : Least(end, (column / w.group + 1) * w.group);
}

// A chunk at a time, so that spills that follow each other seldom wait for the same sums.
template <int Bits>
static void StageCodes(const int8_t* codes, int64_t stride, const StagedInput& out) {
  const int rows = out.rows, depth = out.depth;
  int8_t* chunk = out.Codes(0);
  Spill* spills = out.spills();
  for (int column = 0; column < depth; column += kChunkColumns) {
    for (int row = 0; row < rows; ++row, chunk += kChunkColumns) {
      QUAROT_UNROLL
      for (int i = 0; i < kChunkColumns; i += kBlockColumns) {
        using Block = int8_t __attribute__((vector_size(kBlockColumns)));
        Block block = {};
        if (column + i < depth)
          std::memcpy(&block, codes + row * stride + column + i, sizeof block);
        std::memcpy(chunk + i, &block, sizeof block);
      }
      spills = SpillChunk<Bits>(chunk, row, column, spills);
    }
  }
  out.spill_count() = static_cast<int32_t>(spills - out.spills());
}

static void StageGroups(const int8_t* codes, const Matrix& w, const StagedInput& out, int row) {
  for (int column = 0; column < w.depth;) {
    int32_t& offset = out.Offsets(column)[row];
    Ints sum = {};
    for (const int end = PieceEnd(w, column); column < end; column += kLanes) {
      sum += LoadBytes(codes + column);
    }
    offset = static_cast<int32_t>(SumOfLanes(ToFloats(sum))) * CodeOffset(w.bits);
  }
}

static void Stage(const Activations& x, const Matrix& w, const StagedInput& staged) {
  for (int segment = 0; segment < w.segments; ++segment) {
    const StagedInput out = staged.From(segment);
    WithCodeBits(w.bits, [&]<int Bits>(Constant<Bits>) {
      StageCodes<Bits>(x.codes(segment), x.row_bytes(), out);
    });
    for (int row = 0; row < out.rows; ++row) {
      const SegmentScale scale = x.From(row).scales()[segment];
      out.facts()[row] = {scale.scale, w.group == 0 ? scale.code_sum * CodeOffset(w.bits) : 0};
      if (w.group != 0) StageGroups(x.From(row).codes(segment), w, out, row);
    }
  }
}

}  // namespace quarot
