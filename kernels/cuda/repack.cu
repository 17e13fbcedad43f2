// From the checkpoint's layout of weights to the one in gemm_common.h.

#include "kernels/cuda/gemm_common.h"

namespace quarot::cuda {
namespace {

// The grid is (K step, row block), and a warp has one tile. Padding is zero.
template <typename Format>
__global__ void __launch_bounds__(kBlockTiles* kWarpSize, 1)
    RepackKernel(Matrix w, int gate_rows, std::byte* codes, float* scales, float* biases) {
  constexpr int kBits = Format::kBits;
  StartKernel();
  const int g = GetLane() / 4, t = GetLane() % 4;
  const int first_row =
      static_cast<int>(blockIdx.y) * kGemmBlockRows + GetWarp() * kTileRows + 2 * g;
  if (first_row >= w.rows) return;
  std::byte* tile =
      codes + ((int64_t{blockIdx.y} * gridDim.x + blockIdx.x) * kBlockTiles + GetWarp()) *
                  Format::kTileBytes;
  for (int half = 0; half < 2; ++half) {
    Fragment<kBits> fragment = {};
    QUAROT_UNROLL
    for (int quad = 0; quad < 8; ++quad) {
      const int row = GetSourceRow(first_row + quad / 2 % 2, gate_rows);
      const int block = 2 * half + quad / 4;
      const int joined_column = static_cast<int>(blockIdx.x) * kGemmStepK + block * kBlockColumns;
      const int segment = joined_column / w.depth, column = joined_column % w.depth;
      if (segment >= w.segments) continue;
      const std::byte* lines =
          w.Tile(segment, row / kTileRows) + TileBytes(kBits, column) + 4 * (row % kTileRows);
      uint32_t bytes = 0;
      ForEachField(kBits, quad % 2 * 4 + t, [&](Field field) {
        bytes |= (At<uint32_t>(lines + field.line * kLineBytes) >> field.to & FieldMask(field))
                 << field.from;
      });
      if constexpr (Format::kGrouped) {
        At<uint8_t>(tile + 2 * Format::kHalfBytes + 8 * g + 2 * block + quad / 2 % 2) =
            w.group_scales[w.GroupsAt(segment, row / kTileRows, column) + row % kTileRows];
      } else {
        bytes ^= 0x01010101U << (kBits - 1);
      }
      fragment.template SetQuad<kBits>(quad, bytes);
    }
    fragment.Store(tile + half * Format::kHalfBytes, GetLane());
  }
  if (blockIdx.x != 0 || t >= 2) return;
  const int row = GetSourceRow(first_row + t, gate_rows);
  scales[first_row + t] = w.scales[row] / (1 << GetLevelShift(kBits, Format::kGrouped));
  biases[first_row + t] = w.bias != nullptr ? w.bias[row] : 0;
}

}  // namespace

cudaError_t RepackWeight(const Gpu& gpu, const Matrix& w, int gate_rows, std::byte* memory,
                         Matrix& repacked) {
  const int padded_rows = RoundUp(w.rows, kGemmBlockRows);
  auto* scales = reinterpret_cast<float*>(memory + GetRepackedCodeBytes(w));
  repacked = w;
  repacked.codes = memory;
  repacked.scales = scales;
  repacked.bias = scales + padded_rows;
  repacked.group_scales = nullptr;
  repacked.repacked = true;
  repacked.fused_swiglu = gate_rows != 0;
  const dim3 grid(CeilDiv(w.segments * w.depth, kGemmStepK), padded_rows / kGemmBlockRows);
  cudaError_t error = cudaErrorInvalidValue;
  ForEachWeightFormat([&]<typename Format>(Format) {
    if (Format::kBits != w.bits || Format::kGrouped != (w.group != 0)) return;
    error = LaunchKernel(gpu, RepackKernel<Format>,
                         {.grid = grid, .thread_count = kBlockTiles * kWarpSize}, w, gate_rows,
                         memory, scales, scales + padded_rows);
  });
  return error;
}

}  // namespace quarot::cuda
