#pragma once

// Sizes a GPU replica's KV cache from the memory that is free once all else has been allocated.

#include <cstdint>
#include <span>

#include "engine/runtime/backend.h"
#include "engine/runtime/runner.h"

namespace quarot {

// One rank's.
struct KvCacheBudget {
  int64_t free_bytes = 0;
  int64_t reserved_bytes = 0;  // of those, for what CUDA allocates later
  int64_t page_bytes = 0;      // with the draft model's
};

// A loaded model, whose cache has kWarmUpPageCount pages and which has run no step.
struct GpuModel {
  Runner& runner;
  const Backend& backend;
  int64_t page_bytes;
};

inline constexpr int kWarmUpPageCount = 9;

// The page count for a rank's `models`, which share its GPU: first the served one, then any draft
// model. Every rank must call it, and all get the same result.
absl::StatusOr<int> MeasureKvPageCount(std::span<const GpuModel> models);

// The most pages, up to `replica.kv_pages`, that fit the budget of every rank. If that is below
// `replica.min_kv_pages`, an error that says by how much.
absl::StatusOr<int> ChooseKvPageCount(std::span<const KvCacheBudget> budgets,
                                      const ReplicaOptions& replica);

}  // namespace quarot
