#pragma once

#include <compare>
#include <map>
#include <string_view>

#include "kernels/cuda/gemm.h"

namespace quarot::cuda {

struct GemmShape {
  int bits = 0;
  bool grouped = false;
  int row_count = 0;
  int k = 0;
  bool swiglu = false;

  auto operator<=>(const GemmShape&) const = default;
};

constexpr GemmShape GetGemmShape(const Matrix& w) {
  return {.bits = w.bits,
          .grouped = w.group != 0,
          .row_count = w.rows,
          .k = w.segments * w.depth,
          .swiglu = w.fused_swiglu};
}

// From the padding of its tiles and its passes over the weights, in no particular unit.
int64_t EstimateGemmCost(const GemmKernel& kernel, const GemmShape& shape, int token_count);

struct GemmChoice {
  const GemmKernel* kernel = nullptr;
  GemmSchedule schedule = GemmSchedule::kStreamK;
};

// The GEMM kernels that a GPU can run, and which of them to use.
class GemmTable {
 public:
  GemmTable() = default;
  explicit GemmTable(const Gpu& gpu);

  // Those for the shape's weights that have not been rejected.
  std::vector<const GemmKernel*> ListCandidates(const GemmShape& shape) const;

  // Null if there is no such kernel, or it has been rejected.
  const GemmKernel* FindKernel(std::string_view name) const;

  // Call it before SetChoice.
  void RejectKernel(std::string_view name);

  // `choice` serves up to `max_token_count` tokens, down to the shape's next lower entry. The
  // highest entry also serves all above it.
  void SetChoice(const GemmShape& shape, int max_token_count, GemmChoice choice);

  // For a shape with no entry, the tiling that wastes the least. Its kernel is null if all have
  // been rejected.
  GemmChoice Choose(const GemmShape& shape, int token_count) const;

 private:
  std::vector<const GemmKernel*> kernels_;
  std::map<GemmShape, std::map<int, GemmChoice>> choices_;
};

}  // namespace quarot::cuda
