#pragma once

// The sizes of weights as a GPU repacks them for its integer GEMMs. The segments are joined, and
// the matrix is cut into blocks of 128 rows by 128 columns, stored as [row block][K step].
// kernels/cuda/gemm_common.h has the order within a block.

#include "kernels/operands.h"

namespace quarot {

inline constexpr int kGemmBlockRows = 128;
inline constexpr int kGemmStepK = 128;

// Each product of two bytes is at most 2^14, and their sum must fit an int32.
inline constexpr int kMaxGemmK = (1 << 17) - 1;

// A tile's codes, and then a group scale for each of its rows and each 32 columns.
constexpr int GetRepackedTileBytes(int bits, bool grouped) {
  return kTileRows * (kGemmStepK * bits / 8 + (grouped ? kGemmStepK / kBlockColumns : 0));
}

constexpr int64_t GetRepackedCodeBytes(const Matrix& w) {
  return RoundUp(w.rows, kGemmBlockRows) / kTileRows *
         CeilDiv(int64_t{w.segments} * w.depth, kGemmStepK) *
         GetRepackedTileBytes(w.bits, w.group != 0);
}

// With the scales and biases, which follow the codes.
constexpr int64_t GetRepackedBytes(const Matrix& w) {
  return GetRepackedCodeBytes(w) + int64_t{8} * RoundUp(w.rows, kGemmBlockRows);
}

}  // namespace quarot
