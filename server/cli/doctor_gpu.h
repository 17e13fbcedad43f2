#pragma once

// The parts of `quarot doctor` that need a GPU.

#include <string>
#include <vector>

#include "engine/checkpoint/shape.h"
#include "engine/runtime/kernel_checks.h"
#include "server/cli/report.h"

namespace quarot {

struct DoctorOptions {
  Shape shape;
  Scheme scheme;
  std::vector<int> token_counts = {1, 16, 64, 184, 2048};
  int context_length = 1280;
  double min_seconds = 0.3;  // of each timing
};

struct DoctorResults {
  Report report;
  std::vector<KernelCheck> checks;
};

// Adds the driver, NCCL and the GPUs to the report, and returns whether there is a GPU.
absl::StatusOr<bool> ReportGpus(DoctorResults& results);

// Checks and times the kernels on the first GPU, and the all-reduce among all that are like it.
absl::Status DiagnoseGpus(const DoctorOptions& options, DoctorResults& results);

}  // namespace quarot
