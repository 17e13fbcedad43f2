#pragma once

// The result of kernel selection, as JSON, which is how it is cached and sent to rank processes:
//
//   {"rejected": {KERNEL: REASON},
//    "shapes": [{"shape": SHAPE, "choices": [[MAX_TOKEN_COUNT, KERNEL, SCHEDULE]]}]}

#ifdef QUAROT_CUDA

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "engine/base/status.h"
#include "kernels/cuda/gemm_table.h"

namespace quarot {

// SHAPE. The second throws if `json` is not one.
nlohmann::ordered_json EncodeGemmShape(const cuda::GemmShape& shape);
cuda::GemmShape DecodeGemmShape(const nlohmann::ordered_json& json);

// An empty `selection` changes nothing.
absl::Status ApplyGemmSelection(const std::string& selection, cuda::GemmTable& table);

}  // namespace quarot

#endif
