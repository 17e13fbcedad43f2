#pragma once

#include <optional>

#include "engine/eval/run_step.h"

namespace quarot {

// `batch` sequences, each with `depth` tokens in its cache already, read `prompt` tokens and then
// take `generate` greedy steps.
struct Workload {
  int prompt = 0;
  int generate = 0;
  int batch = 1;
  int depth = 0;

  int length() const { return depth + prompt + generate; }
  int pages() const { return batch * static_cast<int>(CeilDiv(length(), kPageTokens)); }
};

// Summed over the batch. Absent where the workload has no such tokens.
struct Speed {
  std::optional<double> prefill_tokens_per_s;
  std::optional<double> decode_tokens_per_s;
};

// A replica's steps, which run in order. `submit` returns at once, and `receive` waits for the
// oldest result.
struct StepQueue {
  std::function<void(Step)> submit;
  std::function<absl::StatusOr<StepResult>()> receive;
};

// The median of `repetitions` runs on random tokens, with at most `step_tokens` in a prefill step.
// As in serving, a step is queued behind the one that runs.
absl::StatusOr<Speed> MeasureSpeed(const StepQueue& queue, const Workload& workload, int vocab,
                                   int step_tokens, int repetitions);

}  // namespace quarot
