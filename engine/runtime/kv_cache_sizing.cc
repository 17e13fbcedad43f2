#include "engine/runtime/kv_cache_sizing.h"

#include <algorithm>

#include "engine/base/host.h"

namespace quarot {
namespace {

// Enough for a batch size to be captured as a graph, and that graph to be launched.
constexpr int kWarmUpStepCount = 3;

// The driver allocates in units of 2 MiB, so a graph may seem free. And the free memory is the
// whole GPU's, so another process can make a graph seem huge.
constexpr int64_t kMinGraphBytes = int64_t{2} << 20;
constexpr int64_t kMaxGraphBytes = int64_t{32} << 20;

// For the kernels that the warm-up does not load, and for rounding up the cache's allocation.
constexpr int64_t kMarginBytes = int64_t{256} << 20;

// Returns the free bytes afterwards.
absl::StatusOr<int64_t> RunDecodeSteps(Runner& runner, const Backend& backend, int batch_size) {
  Step step;
  for (int slot = 0; slot < batch_size; ++slot) {
    step.sequences.push_back({.slot = slot, .tokens = {0}, .pages = {slot}});
  }
  for (int i = 0; i < kWarmUpStepCount; ++i) RETURN_IF_ERROR(runner.Run(step).status());
  return backend.QueryFreeBytes();
}

// What graphs and lazily loaded kernels will yet take. Graphs hold the cache's address, so they
// cannot be captured beforehand, and one is measured instead. That is the second, since the first
// also pays for kernels and the driver's pools.
absl::StatusOr<int64_t> MeasureCudaReserve(Runner& runner, const Backend& backend) {
  const ReplicaOptions& replica = runner.replica();
  const int batch_size =
      std::min({kWarmUpPageCount, replica.kv_pages, replica.slots, replica.max_step_tokens});
  ASSIGN_OR_RETURN(const int64_t free_before, RunDecodeSteps(runner, backend, 1));
  ASSIGN_OR_RETURN(const int64_t free_after, RunDecodeSteps(runner, backend, batch_size));
  const int64_t graph_bytes = std::clamp(free_before - free_after, kMinGraphBytes, kMaxGraphBytes);
  return backend.max_graph_count * graph_bytes + kMarginBytes;
}

}  // namespace

absl::StatusOr<int> MeasureKvPageCount(std::span<const GpuModel> models) {
  const GpuModel& served = models.front();
  Collective& host = served.backend.collective->host();
  // Ranks may share a GPU, so none measures while another allocates.
  const auto wait_for_ranks = [&] { return AllGatherValue(host, 0).status(); };
  RETURN_IF_ERROR(wait_for_ranks());
  KvCacheBudget budget;
  for (const GpuModel& model : models) {
    ASSIGN_OR_RETURN(const int64_t reserved_bytes, MeasureCudaReserve(model.runner, model.backend));
    budget.reserved_bytes += reserved_bytes;
    budget.page_bytes += model.page_bytes;
  }
  RETURN_IF_ERROR(wait_for_ranks());
  ASSIGN_OR_RETURN(budget.free_bytes, served.backend.QueryFreeBytes());
  ASSIGN_OR_RETURN(const std::vector<KvCacheBudget> budgets, AllGatherValue(host, budget));
  return ChooseKvPageCount(budgets, served.runner.replica());
}

absl::StatusOr<int> ChooseKvPageCount(std::span<const KvCacheBudget> budgets,
                                      const ReplicaOptions& replica) {
  const auto count_pages = [](const KvCacheBudget& budget) {
    return (budget.free_bytes - budget.reserved_bytes) / budget.page_bytes;
  };
  const auto tightest = std::ranges::min_element(budgets, {}, count_pages);
  if (const int64_t page_count = count_pages(*tightest); page_count >= replica.min_kv_pages) {
    return static_cast<int>(std::min<int64_t>(page_count, replica.kv_pages));
  }
  const int64_t cache_bytes = replica.min_kv_pages * tightest->page_bytes;
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the KV cache is %s too large for the GPU of rank %d: %d tokens need %s and CUDA graphs %s, "
      "and %s is free after loading; lower %s, or raise --tensor-parallel-size",
      FormatSize(cache_bytes + tightest->reserved_bytes - tightest->free_bytes),
      tightest - budgets.begin(), int64_t{replica.min_kv_pages} * kPageTokens,
      FormatSize(cache_bytes), FormatSize(tightest->reserved_bytes),
      FormatSize(tightest->free_bytes),
      replica.min_kv_pages == replica.kv_pages ? "--kv-cache-memory or --max-model-len"
                                               : "--max-model-len"));
}

}  // namespace quarot
