#pragma once

// Chooses the GEMM kernels on the user's GPU. Each candidate runs in a child process, this
// program's `tune` command, so that one that is wrong, faults or hangs can be left out. Results are
// as in engine/runtime/gemm_selection.h.

#ifdef QUAROT_CUDA

#include <span>
#include <string>
#include <vector>

#include "engine/checkpoint/shape.h"
#include "kernels/cuda/gemm_table.h"

namespace quarot {

// The integer GEMMs that the ranks of a replica run, each once.
std::vector<cuda::GemmShape> ListGemmShapes(const Shape& shape, const Scheme& scheme,
                                            int rank_count);

// The most tokens to tune for: QUAROT_TUNE_MAX_TOKENS, or 2,048. With 0, nothing is tuned.
absl::StatusOr<int> GetMaxTunedTokenCount();

// Returns `selection`, which may be empty, with an entry for each of `shapes`.
absl::StatusOr<std::string> SelectGemmKernels(const std::string& selection,
                                              std::span<const cuda::GemmShape> shapes,
                                              int max_token_count);

// The same through a file in the cache directory, for the first GPU, its driver and this build.
absl::StatusOr<std::string> LoadOrSelectGemmKernels(const std::string& build_id,
                                                    std::span<const cuda::GemmShape> shapes);

}  // namespace quarot

#endif
