#pragma once

#ifdef QUAROT_CUDA

#include <algorithm>
#include <chrono>
#include <functional>

#include "kernels/cuda/cuda_device.h"

namespace quarot {

// How many operands of `bytes` each a benchmark cycles through, so that none stays in the L2 cache.
inline int GetCopyCount(const CudaDevice& device, int64_t bytes) {
  return static_cast<int>(std::clamp<int64_t>(CeilDiv(6 * device.gpu().l2_bytes, bytes), 1, 32));
}

// The seconds of one call of launch(index), in a CUDA graph of `launch_count` of them that is
// replayed for at least `min_seconds`.
inline double TimeInGraph(CudaDevice& device, int launch_count, double min_seconds,
                          const std::function<void(int)>& launch) {
  const auto time_replays = [&](int replay_count) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < replay_count; ++i) {
      device.Replay({}, [&] {
        for (int index = 0; index < launch_count; ++index) launch(index);
      });
    }
    device.Reached(device.Mark(), true);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
           replay_count;
  };
  device.ClearGraphCache();
  time_replays(cuda::kRunsBeforeCapture);
  double seconds = time_replays(1);
  if (seconds < min_seconds && device.failure().empty())
    seconds = time_replays(1 + static_cast<int>(min_seconds / seconds));
  device.ClearGraphCache();
  return seconds / launch_count;
}

}  // namespace quarot

#endif
