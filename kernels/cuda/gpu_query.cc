#include "kernels/cuda/gpu_query.h"

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <string_view>

namespace quarot {
namespace {

constexpr int kMinComputeCapability = 80;

std::string FormatUuid(const cudaUUID_t& uuid, bool is_mig) {
  std::string text = is_mig ? "MIG" : "GPU";
  for (size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    for (const int shift : {4, 0}) text += "0123456789abcdef"[uuid.bytes[i] >> shift & 15];
  }
  return text;
}

std::string FormatError(const std::string& context, cudaError_t error) {
  return context + ": " + cudaGetErrorString(error);
}

// The runtime rejects an old driver before it reads this variable.
bool AreAllGpusHidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && (*visible == '\0' || *visible == '-');
}

}  // namespace

std::string FormatCudaVersion(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

CudaDriverInfo QueryCudaDriver() {
  CudaDriverInfo driver{.runtime_version = CUDART_VERSION};
  cudaDriverGetVersion(&driver.driver_version);
  const cudaError_t error = cudaGetDeviceCount(&driver.gpu_count);
  if (error == cudaSuccess && driver.gpu_count > 0) return driver;
  driver.gpu_count = 0;
  if (AreAllGpusHidden()) {
    driver.error = "CUDA_VISIBLE_DEVICES hides every GPU";
  } else if (error == cudaErrorStubLibrary ||
             (error == cudaErrorInsufficientDriver && driver.driver_version == 0)) {
    driver.error = "no NVIDIA driver is installed";
  } else if (error == cudaSuccess || error == cudaErrorNoDevice) {
    driver.error = "the NVIDIA driver reports no GPU";
  } else {
    driver.is_driver_unusable = true;
    driver.error = error == cudaErrorInsufficientDriver
                       ? "the NVIDIA driver supports CUDA " +
                             FormatCudaVersion(driver.driver_version) +
                             ", and this build needs CUDA " + std::to_string(CUDART_VERSION / 1000)
                       : FormatError("the NVIDIA driver fails to initialize", error);
  }
  return driver;
}

GpuInfo QueryGpu(int index) {
  cudaDeviceProp properties = {};
  if (const cudaError_t error = cudaGetDeviceProperties(&properties, index); error != cudaSuccess) {
    return {.index = index, .error = FormatError("its properties cannot be read", error)};
  }
  // The runtime has no attribute for MIG. An instance is named like "NVIDIA H100 MIG 3g.40gb".
  const bool is_mig = std::string_view(properties.name).contains(" MIG ");
  GpuInfo gpu{.index = index,
              .name = properties.name,
              .uuid = FormatUuid(properties.uuid, is_mig),
              .compute_capability = 10 * properties.major + properties.minor,
              .sm_count = properties.multiProcessorCount,
              .total_bytes = static_cast<int64_t>(properties.totalGlobalMem),
              .is_mig = is_mig};
  for (int peer = 0, gpu_count = QueryCudaDriver().gpu_count; peer < gpu_count; ++peer) {
    int can_access = 0;
    if (peer != index) cudaDeviceCanAccessPeer(&can_access, index, peer);
    if (can_access != 0) gpu.peer_indices.push_back(peer);
  }
  if (gpu.compute_capability < kMinComputeCapability) {
    gpu.error = "sm_" + std::to_string(gpu.compute_capability) + " is older than Ampere (sm_80)";
    return gpu;
  }

  size_t free_bytes = 0, total_bytes = 0;
  cudaError_t error = cudaSetDevice(index);
  if (error == cudaSuccess) error = cudaMemGetInfo(&free_bytes, &total_bytes);
  if (error == cudaSuccess) error = cudaDeviceReset();
  if (error != cudaSuccess) {
    gpu.error = FormatError("no CUDA context can be created on it", error);
  }
  gpu.free_bytes = static_cast<int64_t>(free_bytes);
  return gpu;
}

GpuQuery QueryGpus() {
  GpuQuery query{.driver = QueryCudaDriver()};
  for (int index = 0; index < query.driver.gpu_count; ++index)
    query.gpus.push_back(QueryGpu(index));
  return query;
}

}  // namespace quarot
