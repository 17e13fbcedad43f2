#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/base/status.h"
#include "engine/runtime/runner_options.h"
#include "engine/runtime/step.h"

namespace quarot {

// One rank: its slices of the weights, its KV pages and its sampler.
class Runner {
 public:
  // Maps and verifies this rank's weights. GPU ranks wait here for each other.
  static absl::StatusOr<std::unique_ptr<Runner>> Create(const RunnerOptions& options);
  virtual ~Runner() = default;

  // Starts a step, which a CPU also finishes before it returns. Every rank of a replica must get
  // the same steps and masks. A malformed one is refused before any work.
  virtual absl::Status Submit(const Step& step) = 0;
  virtual absl::Status SubmitMasks(const StepMasks& masks) = 0;

  // Whether Collect would return at once.
  virtual bool Ready() = 0;

  // Waits for the result of the oldest step not yet collected, which must have had its masks.
  virtual absl::StatusOr<StepResult> Collect() = 0;

  absl::StatusOr<StepResult> Run(const Step& step) {
    RETURN_IF_ERROR(Submit(step));
    return Collect();
  }

  // Makes steps fail, now and from now on, in every rank of the replica. Safe from any thread.
  virtual void Abort() = 0;

  // Changes while work goes on, so that a slow step can be told from a stuck one. Its low 32 bits
  // count layers, and so can be compared between ranks. Safe from any thread.
  virtual uint64_t progress() const = 0;

  // Such as "cpu (avx2, 2 threads)".
  virtual std::string device_name() const = 0;

  // Its options, with the `kv_pages` that were allocated.
  virtual const ReplicaOptions& replica() const = 0;
};

}  // namespace quarot
