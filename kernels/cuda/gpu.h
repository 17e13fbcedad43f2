#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace quarot::cuda {

// What a launch needs to know of its GPU.
struct Gpu {
  cudaStream_t stream = nullptr;
  int capability = 0;  // 90 for sm_90
  int sm_count = 0;
  int max_shared_bytes = 0;  // of one CTA
  int64_t l2_bytes = 0;
};

struct LaunchConfig {
  dim3 grid;
  int thread_count = 0;
  int64_t shared_bytes = 0;
  int cluster_size = 1;  // CTAs along x; above 1 it needs sm_90
};

}  // namespace quarot::cuda
