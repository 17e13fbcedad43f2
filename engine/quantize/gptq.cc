#include "engine/quantize/gptq.h"

#include "kernels/cpu/kernel_table.h"

namespace quarot {
namespace {

constexpr int kBlock = kBlockColumns;
constexpr int kPanel = 8 * kBlock;

// The weights that GPTQ aims at are spread a little wider than the originals.
constexpr float kCoarseness = 1.05F;

// The loss is |E L|^2 for the errors E, and column k of E L involves only columns k and up of E.
// So from the last column down, each weight aims at w[k] + sum over j > k of E[j] L[j][k] /
// L[k][k]. This is GPTQ's update, without the inverse. `all` describes every column of its rows.
void RoundRows(const GptqBlock& all, float* pull, Algebra& algebra) {
  const auto width = static_cast<int>(all.width);
  // The pull of columns [from, to) on `columns` columns from `on`.
  const auto find_pull = [&](int from, int to, int on, int columns, bool add) {
    if (from == to) return;
    algebra.Multiply(all.rows, columns, to - from, {all.weights + from, width}, false,
                     {all.factor + from * all.width + on, width}, {pull + on % kPanel, kPanel},
                     add);
  };
  for (int panel = (width - 1) / kPanel * kPanel; panel >= 0; panel -= kPanel) {
    const int end = std::min(panel + kPanel, width);
    find_pull(end, width, panel, end - panel, false);
    for (int first = end - kBlock; first >= panel; first -= kBlock) {
      find_pull(first + kBlock, end, first, kBlock, true);
      algebra.RoundBlock({all.bits, all.rows, all.width, kPanel,
                          all.factor + first * (all.width + 1), all.scales + first / kBlock,
                          pull + first % kPanel, all.weights + first, all.codes + first});
    }
  }
}

}  // namespace

absl::StatusOr<PackedMatrix> RoundWithGptq(const FloatMatrix& weights, Grid grid,
                                           const Feedback& feedback, Algebra& algebra) {
  MatrixOps& ops = algebra.ops();
  if (feedback.order.empty()) return RoundToNearest(weights, grid, ops);
  grid.coarseness *= kCoarseness;
  ASSIGN_OR_RETURN(PackedMatrix packed, PackedMatrix::Create(weights, grid, ops));

  const int64_t width = weights.width(), rows = weights.rows(), blocks = width / kBlock;
  DeviceArena arena(ops.device());
  auto* factor = arena.Zeros<float>(width * width);
  auto* pull = arena.Zeros<float>(rows * kPanel);
  auto* codes = arena.Zeros<uint8_t>(rows * width);
  RETURN_IF_ERROR(arena.status());
  RETURN_IF_ERROR(algebra.UnpackTriangle(weights.width(), feedback.triangle, factor));
  FloatMatrix errors, scales;
  RETURN_IF_ERROR(errors.Resize(ops.device(), weights.dimensions()));
  RETURN_IF_ERROR(ops.GatherBlocks(weights, feedback.order, errors));
  RETURN_IF_ERROR(
      scales.Resize(ops.device(), {.rows = weights.rows(), .depth = static_cast<int>(blocks)}));
  RETURN_IF_ERROR(ops.FillFromHost(scales, [&](float* host) {
    ops.pool().For(rows, [&](int64_t row) {
      float* out = host + row * blocks;
      for (int block : feedback.order)
        *out++ = packed.ScaleAt(static_cast<int>(row), block * kBlock);
    });
    return absl::OkStatus();
  }));
  algebra.Split(weights.rows(), 128, weights.rows(), [&](int first, int count) {
    RoundRows({grid.bits, count, width, kPanel, factor, scales.Row(first), nullptr,
               errors.Row(first), codes + first * width},
              pull + int64_t{first} * kPanel, algebra);
  });
  ASSIGN_OR_RETURN(const void* host_codes, ops.MapToHost(codes, rows * width));
  const auto* ordered = static_cast<const uint8_t*>(host_codes);
  ForBlocks(ops.pool(), rows, kTileRows, [&](int first, int count) {
    auto* own = reinterpret_cast<uint8_t*>(ThreadScratch(width));
    for (int row = first; row < first + count; ++row) {
      for (int64_t i = 0; i < blocks; ++i) {
        std::copy_n(&ordered[row * width + i * kBlock], kBlock,
                    own + int64_t{feedback.order[i]} * kBlock);
      }
      packed.SetRow(row, own);
    }
  });
  ops.timer().EndStage(QuantizerStage::kGptq);
  return packed;
}

}  // namespace quarot
