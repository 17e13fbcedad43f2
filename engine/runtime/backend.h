#pragma once

#include <memory>

#include "engine/comm/collective.h"
#include "engine/runtime/runner_options.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/device.h"

namespace quarot {

// A rank's device, and its way to the other ranks.
struct Backend {
  // GPU ranks, and ranks on several hosts, wait here for each other.
  static absl::StatusOr<Backend> Open(const RunnerOptions& options, ThreadPool& pool);

  // Between GPUs: checks the all-reduce, and chooses its route for few tokens by timing both.
  // Every rank must call it.
  absl::Status TuneAllReduce(int hidden_size, int wire_bits, int activation_bits) const;

  // This rank's share of its GPU's free memory.
  absl::StatusOr<int64_t> QueryFreeBytes() const;

  std::unique_ptr<Device> device;
  std::unique_ptr<Collective> collective;
  int overlap_rows = 0;     // for Decoder::Options; the same on every rank
  int ranks_per_gpu = 0;    // of this replica; 0 on the CPU
  int max_graph_count = 0;  // that the device keeps
};

}  // namespace quarot
