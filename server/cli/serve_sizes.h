#pragma once

#include <cstdint>

#include "server/cli/models.h"

namespace quarot {

// Sets the pages of `model.replica`, and returns the context. A zero `context` or `kv_bytes` asks
// for the default: the model's own context, lowered if one sequence would not fit, and pages for a
// full context in every slot. On a CPU those take at most half of what the weights leave. On a GPU
// they are an upper bound, and the ranks allocate what they measure to be free. With `share_gpus`
// that would starve other replicas, so the estimate bounds them too.
absl::StatusOr<int> ChooseServeSizes(PreparedModel& model, int context, int64_t kv_bytes,
                                     bool share_gpus);

}  // namespace quarot
