#pragma once

// The integer GEMMs: out[token, row] = sum over k of x[token, k] w[row, k], scaled per token and
// per row. Each output is one int32 sum, which is exact in any order. So every kernel, tiling and
// schedule gives the same bits, and the choice among them is free.

#include <string>
#include <vector>

#include "kernels/cuda/gpu.h"
#include "kernels/repacked_layout.h"

namespace quarot::cuda {

// How the output tiles of the last, partial wave are shared among the CTAs.
enum class GemmSchedule {
  kDataParallel,  // whole tiles only
  kStreamK,       // their K steps are divided evenly among all CTAs
  kSplitK,        // each is cut into the same number of pieces
};

struct GemmProblem {
  Activations x;
  int token_count = 0;
  Matrix w;  // repacked
  FloatTensor out;
  std::byte* workspace = nullptr;  // GetGemmWorkspaceBytes, zeroed once
};

// One compiled tiling, for one format of weights.
struct GemmKernel {
  // Such as "wgmma_w4_256x128_c2": the instruction, the weights, rows by tokens in a tile, and the
  // cluster's size.
  std::string GetName() const;

  bool wgmma = false;
  int bits = 0;
  bool grouped = false;
  int tile_rows = 0;
  int tile_tokens = 0;
  int cluster_size = 1;
  cudaError_t (*launch)(const Gpu&, const GemmProblem&, GemmSchedule) = nullptr;
};

inline constexpr int kMaxGemmCtasPerSm = 2;
inline constexpr int kGemmConsumerWarps = 8;
inline constexpr int kMaxGemmTileValues = 256 * 128;

// For each CTA: a tile of partial sums, and a flag for each warp.
constexpr int64_t GetGemmFlagBytes(const Gpu& gpu) {
  return RoundUp(4 * kGemmConsumerWarps * kMaxGemmCtasPerSm * gpu.sm_count, 256);
}
constexpr int64_t GetGemmWorkspaceBytes(const Gpu& gpu) {
  return GetGemmFlagBytes(gpu) + int64_t{4} * kMaxGemmTileValues * gpu.sm_count;
}

// Whether 4-bit inputs are multiplied as nibbles. Later architectures have no such instruction.
constexpr bool HasInt4Gemm(const Gpu& gpu, int weight_bits, bool grouped) {
  return gpu.capability < 90 && weight_bits == 4 && !grouped;
}

// The first run on every architecture, and the second on sm_90a.
std::vector<GemmKernel> ListMmaGemmKernels();
std::vector<GemmKernel> ListWgmmaGemmKernels();

// The row of a matrix that becomes row `row` when it is repacked with `gate_rows`.
constexpr int GetSourceRow(int row, int gate_rows) {
  if (gate_rows == 0) return row;
  return (row / 2 / gate_rows * 2 + row % 2) * gate_rows + row / 2 % gate_rows;
}

// Writes GetRepackedBytes(w) to `memory`, and sets `repacked` to their view. If `gate_rows` is not
// 0, runs of that many gate rows and up rows alternate in `w`, and are interleaved for SwiGLU.
cudaError_t RepackWeight(const Gpu& gpu, const Matrix& w, int gate_rows, std::byte* memory,
                         Matrix& repacked);

// The GEMM on the checkpoint's layout, without tensor cores. It serves float activations, and is
// what the others are checked against. `gate_rows` is as above.
cudaError_t RunSimpleGemm(const Gpu& gpu, const Activations& x, int token_count, const Matrix& w,
                          int gate_rows, const FloatTensor& out);

}  // namespace quarot::cuda
