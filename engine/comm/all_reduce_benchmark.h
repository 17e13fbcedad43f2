#pragma once

// Checks and times RankExchange, the quantized all-reduce. Every rank makes the same call, on its
// own thread or in its own process, and all get the same result. A rank that fails on its own
// aborts the collective, so that the others do not wait for it.

#ifdef QUAROT_CUDA

#include <functional>
#include <optional>

#include "engine/comm/collective.h"
#include "kernels/cuda/cuda_device.h"

namespace quarot {

struct AllReduceConfig {
  int hidden_size = 0;  // a multiple of kWireGroup
  int wire_bits = 8;
  int activation_bits = 8;
};

// Of one all-reduce with its packing and its norm, inside a CUDA graph.
struct AllReduceTiming {
  std::optional<double> single_round_seconds;  // up to RankExchange::kMaxSingleRoundTokens
  double two_round_seconds = 0;
};

// An error unless both routes give the same bits, and every element on every rank is the host's
// result rounded to 8 bits.
absl::Status CheckAllReduce(Device& device, Collective& collective, const AllReduceConfig& config);

absl::StatusOr<AllReduceTiming> TimeAllReduce(CudaDevice& device, Collective& collective,
                                              const AllReduceConfig& config, int token_count);

// For Collective::set_max_single_round_tokens: doubles the token count from 1 while `measure` finds
// the single round faster, and returns the last such count, or 0.
absl::StatusOr<int> ChooseMaxSingleRoundTokens(
    const std::function<absl::StatusOr<AllReduceTiming>(int token_count)>& measure);

}  // namespace quarot

#endif
