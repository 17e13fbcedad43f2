#pragma once

#include "engine/eval/speed.h"
#include "server/worker/launch.h"

namespace quarot {

// Starts a replica, as `serve` does. The replica ends with the last copy of the result.
inline absl::StatusOr<StepQueue> LaunchStepQueue(const ReplicaOptions& options, int threads) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Replica> replica, LaunchReplica(options, threads));
  return StepQueue{.submit =
                       [replica, number = uint64_t{0}](Step step) mutable {
                         step.number = ++number;
                         replica->Submit(std::move(step));
                       },
                   .receive = [replica] { return replica->Receive(); }};
}

// The same, for a caller that runs one step at a time.
inline absl::StatusOr<RunStep> LaunchForSteps(const ReplicaOptions& options, int threads) {
  ASSIGN_OR_RETURN(const StepQueue queue, LaunchStepQueue(options, threads));
  return [queue](Step step) {
    queue.submit(std::move(step));
    return queue.receive();
  };
}

}  // namespace quarot
