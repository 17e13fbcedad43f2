#pragma once

#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/runtime/device_arena.h"
#include "kernels/cpu/thread_pool.h"

namespace quarot {

// A CPU copies a model up to this size to huge pages, where it decodes about a tenth faster. A
// larger one stays mapped: it gains less, and its replicas share it.
inline constexpr int64_t kLargestCopiedModel = 500'000'000;

// One rank's part of a model, on its device.
struct RankWeights {
  explicit RankWeights(Device& device) : arena(device) {}

  // Verifies what it loads. With `copy`, it lets go of the files.
  absl::Status Load(const Checkpoint& checkpoint, int rank, int ranks, bool copy, ThreadPool& pool);

  // Makes random codes in place. The model is the same for every device and rank count.
  absl::Status Synthesize(Device& device, const Shape& shape, const Scheme& scheme, int rank,
                          int ranks);

  std::vector<Shard> shards;
  DeviceArena arena;
  OuterWeights outer;  // with only this rank's part of the head
  std::vector<LayerWeights> layers;
};

}  // namespace quarot
