#pragma once

// The child process of kernel selection.

#ifdef QUAROT_CUDA

#include <string>

#include "engine/base/status.h"

namespace quarot {

// `job` is JSON: {"rejected": {KERNEL: REASON}, "shapes": [SHAPE], "max_token_count": N}. For each
// shape and each of several token counts, checks and times every candidate on the first GPU. Prints
// one JSON object a line:
//
//   {"running": KERNEL or null}   before any work that could fault or hang
//   {"shape": ..., "choices": ...}   as in engine/runtime/gemm_selection.h
//   {"error": MESSAGE}   as the last, for a wrong result or a CUDA error
void RunGemmTuner(const std::string& job);

}  // namespace quarot

#endif
