#include "server/cli/tune_command.h"

#include "engine/tuning/gemm_tuner.h"
#include "engine/tuning/kernel_selection.h"
#include "server/cli/command.h"
#include "server/worker/identity.h"

namespace quarot {

#ifdef QUAROT_CUDA

absl::StatusOr<std::string> SelectKernels(const Hardware& hardware, const Shape& shape,
                                          const Scheme& scheme) {
  if (hardware.gpus == 0) return "";
  return LoadOrSelectGemmKernels(BuildId(), ListGemmShapes(shape, scheme, hardware.ranks));
}

Action AddTuneCommand(CLI::App& command) {
  auto job = std::make_shared<std::string>();
  command.add_option("JOB", *job, "JSON")->required();
  return [job] {
    RunGemmTuner(*job);
    return absl::OkStatus();
  };
}

#else

absl::StatusOr<std::string> SelectKernels(const Hardware&, const Shape&, const Scheme&) {
  return "";
}

Action AddTuneCommand(CLI::App&) {
  return [] { return Invalid("this quarot was built without CUDA"); };
}

#endif

}  // namespace quarot
