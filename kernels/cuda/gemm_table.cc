#include "kernels/cuda/gemm_table.h"

#include <algorithm>

namespace quarot::cuda {

std::string GemmKernel::GetName() const {
  return std::string(wgmma ? "wgmma_w" : "mma_w") + std::to_string(bits) + (grouped ? "g_" : "_") +
         std::to_string(tile_rows) + "x" + std::to_string(tile_tokens) +
         (cluster_size > 1 ? "_c" + std::to_string(cluster_size) : "");
}

int64_t EstimateGemmCost(const GemmKernel& kernel, const GemmShape& shape, int token_count) {
  // Reading the weights once more costs about as much as this many tokens.
  constexpr int kPassTokens = 48;
  return RoundUp(shape.row_count, kernel.tile_rows * kernel.cluster_size) *
         CeilDiv(token_count, kernel.tile_tokens) * (kernel.tile_tokens + kPassTokens);
}

GemmTable::GemmTable(const Gpu& gpu) {
  static const std::vector<GemmKernel> wgmma_kernels = ListWgmmaGemmKernels(),
                                       mma_kernels = ListMmaGemmKernels();
  for (const GemmKernel& kernel : wgmma_kernels) {
    if (gpu.capability == 90) kernels_.push_back(&kernel);
  }
  for (const GemmKernel& kernel : mma_kernels) kernels_.push_back(&kernel);
}

std::vector<const GemmKernel*> GemmTable::ListCandidates(const GemmShape& shape) const {
  std::vector<const GemmKernel*> candidates = kernels_;
  std::erase_if(candidates, [&](const GemmKernel* kernel) {
    return kernel->bits != shape.bits || kernel->grouped != shape.grouped;
  });
  return candidates;
}

const GemmKernel* GemmTable::FindKernel(std::string_view name) const {
  const auto found = std::ranges::find(kernels_, name, &GemmKernel::GetName);
  return found == kernels_.end() ? nullptr : *found;
}

void GemmTable::RejectKernel(std::string_view name) { std::erase(kernels_, FindKernel(name)); }

void GemmTable::SetChoice(const GemmShape& shape, int max_token_count, GemmChoice choice) {
  choices_[shape][max_token_count] = choice;
}

GemmChoice GemmTable::Choose(const GemmShape& shape, int token_count) const {
  if (const auto found = choices_.find(shape); found != choices_.end()) {
    const auto entry = found->second.lower_bound(token_count);
    return (entry == found->second.end() ? std::prev(entry) : entry)->second;
  }
  const auto estimate_cost = [&](const GemmKernel* kernel) {
    return std::pair(!kernel->wgmma, EstimateGemmCost(*kernel, shape, token_count));
  };
  const std::vector<const GemmKernel*> candidates = ListCandidates(shape);
  return {.kernel = candidates.empty() ? nullptr : std::ranges::min(candidates, {}, estimate_cost)};
}

}  // namespace quarot::cuda
