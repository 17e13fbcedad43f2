#pragma once

#include <string>
#include <vector>

#include "engine/base/status.h"
#include "engine/runtime/step.h"

namespace quarot {

struct RankInfo {
  std::string host;
  int pid = 0;
  std::string device;
  int kv_pages = 0;  // that it has allocated; the same for every rank of a replica
  bool on_gpu = false;
};

// The ranks that together hold one model, seen as one queue of steps. One thread may submit while
// another waits in Receive.
class Replica {
 public:
  virtual ~Replica() = default;

  // Queues a step and returns at once.
  virtual void Submit(Step step) = 0;

  // Must follow a step that has masked sequences, before the next step.
  virtual void SubmitMasks(StepMasks masks) = 0;

  // Waits for the result of the oldest step that has not been received. Once a rank has died or
  // stalled, this fails with an error that names it, and never succeeds again.
  virtual absl::StatusOr<StepResult> Receive() = 0;

  // That same error, also while no step is running. Safe from any thread.
  virtual absl::Status Health() const = 0;

  // At least one.
  virtual std::vector<RankInfo> ranks() const = 0;
};

}  // namespace quarot
