#pragma once

// What the CUDA runtime reports about this host. It needs no CUDA header.

#include <cstdint>
#include <string>
#include <vector>

namespace quarot {

// Versions are 1000 * major + 10 * minor.
struct CudaDriverInfo {
  int driver_version = 0;  // the newest CUDA that the driver supports; 0 without a driver
  int runtime_version = 0;
  int gpu_count = 0;  // under CUDA_VISIBLE_DEVICES
  std::string error;  // why `gpu_count` is 0

  // The host has an NVIDIA driver that is too old or fails to initialize, so it may have GPUs.
  bool is_driver_unusable = false;
};

struct GpuInfo {
  int index = 0;
  std::string name;
  std::string uuid;            // as nvidia-smi prints it, and CUDA_VISIBLE_DEVICES accepts it
  int compute_capability = 0;  // 10 * major + minor
  int sm_count = 0;
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;  // with one context created
  bool is_mig = false;
  std::vector<int> peer_indices;  // the GPUs whose memory this one can access directly
  std::string error;              // why it cannot be used; empty if it can
};

struct GpuQuery {
  CudaDriverInfo driver;
  std::vector<GpuInfo> gpus;
};

// Creates no context.
CudaDriverInfo QueryCudaDriver();

// Creates a context on GPU `index` and resets the GPU, so call it before making a device there.
GpuInfo QueryGpu(int index);

// The driver and every visible GPU, under the same condition.
GpuQuery QueryGpus();

// "13.0" for 13000.
std::string FormatCudaVersion(int version);

}  // namespace quarot
