#pragma once

#include "engine/runtime/runner_options.h"
#include "engine/runtime/sampler.h"

namespace quarot {

struct StepLimits {
  ReplicaOptions replica;
  int vocab = 0;
  int context = 0;
};

// An error that names the slot, unless a step stays inside every buffer of a rank.
absl::Status CheckStep(const Step& step, const StepLimits& limits, const Sampler& sampler);

}  // namespace quarot
