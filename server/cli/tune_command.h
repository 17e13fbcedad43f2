#pragma once

#include <string>

#include "engine/runtime/hardware.h"

namespace quarot {

// ReplicaOptions::gemm_selection for a model on `hardware`, from the cache or by running `tune`.
absl::StatusOr<std::string> SelectKernels(const Hardware& hardware, const Shape& shape,
                                          const Scheme& scheme);

}  // namespace quarot
